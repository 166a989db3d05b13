// The page's end of the line to Python: commands out, events in. See tunetab/tab/.

import { keepingFocus } from "./elements.js";

// A static site has its content security policy in a <meta> tag. A worker inherits that only if it
// starts from a blob; started from its own URL, it would be free to reach any host.
function workerUrl() {
  const url = new URL("../worker.js", import.meta.url);
  if (document.documentElement.dataset.hosting !== "static") return url;
  const script = `import ${JSON.stringify(url)};`;
  return URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
}

export class Tab {
  #worker;
  #listeners = new Map();
  ready = false;

  start() {
    this.dispatch({ type: "progress", area: "page", label: "Starting Python in this tab" });
    this.#worker = new Worker(workerUrl(), { type: "module" });
    this.#worker.onmessage = ({ data }) => this.dispatch(JSON.parse(data.json), data.buffer);
    this.#worker.onerror = (error) => {
      const cause = error.message || "a part of the page did not load";
      const advice = this.ready
        ? "Python has stopped in this tab. Reload to go on."
        : "Tunetab could not run in this tab. Check that its server can still be reached, then reload.";
      const message = `${advice} Saved runs are safe.\nCause: ${cause}`;
      this.dispatch({ type: "idle", area: "page" });
      this.dispatch({ type: "notice", area: "page", level: "error", message });
    };
  }

  /** Calls `listener(event, buffer)` for each event of that type. */
  on(type, listener) {
    this.#listeners.set(type, [...(this.#listeners.get(type) ?? []), listener]);
  }

  send(type, fields = {}, buffer = undefined) {
    const json = JSON.stringify({ type, ...fields });
    this.#worker.postMessage({ json, buffer }, buffer ? [buffer] : []);
  }

  dispatch(event, buffer) {
    this.ready ||= event.type === "ready";
    keepingFocus(() => this.#listeners.get(event.type)?.forEach((listener) => listener(event, buffer)));
  }
}
