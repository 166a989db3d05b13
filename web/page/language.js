// Under a POSIX locale Chromium names its language "en-US@posix", which Intl refuses. uPlot hands
// it to Intl while loading, so this module must be imported first.

Object.defineProperty(navigator, "language", { value: navigator.language.split("@")[0] });
