// What stands around every view: the GPU's name, the run that is training, and the theme.

import { saveFile } from "./dialogs.js";
import { byId } from "./elements.js";

const systemDark = matchMedia("(prefers-color-scheme: dark)");

/** Charts hear of a change as a "theme" event on the window. */
function connectTheme() {
  const { dataset } = document.documentElement;
  const isDark = () => (dataset.theme ? dataset.theme === "dark" : systemDark.matches);

  function apply() {
    byId("theme").ariaPressed = String(isDark());
    dispatchEvent(new Event("theme"));
  }

  byId("theme").onclick = () => {
    // Switching back to the system's theme follows the system again.
    dataset.theme = isDark() !== systemDark.matches ? "" : isDark() ? "light" : "dark";
    apply();
    localStorage.setItem("tunetab-theme", dataset.theme);
  };
  systemDark.onchange = apply;
  try {
    dataset.theme = localStorage.getItem("tunetab-theme") ?? "";
  } catch {
    // Site data is blocked, which Python is about to say.
  }
  apply();
}

export function connect(tab) {
  connectTheme();

  tab.on("device", ({ name, software, problem }) => {
    const badge = byId("gpu-badge");
    badge.textContent = problem ? "No WebGPU" : software ? "Software GPU" : name;
    badge.title = name;
    badge.dataset.tone = problem ? "error" : software ? "warning" : "good";
    byId("no-gpu").hidden = !problem;
    byId("no-gpu-reason").textContent = problem ?? "";
  });

  tab.on("ready", () => {
    byId("workspace").inert = false;
  });

  tab.on("file", ({ name }, buffer) => saveFile(name, buffer));
}
