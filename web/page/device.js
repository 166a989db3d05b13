// Which GPU the tab has, or what to do when it has none.

import { byId } from "./elements.js";

export function connectDevice(tab) {
  tab.on("device", ({ name, software, problem }) => {
    const badge = byId("device");
    badge.textContent = problem ? "No WebGPU" : software ? "Software GPU" : name;
    badge.title = name;
    badge.dataset.tone = problem ? "error" : software ? "warning" : "good";
    byId("no-gpu").hidden = !problem;
    byId("no-gpu-reason").textContent = problem ?? "";
  });

  tab.on("ready", () => {
    byId("workspace").inert = false;
  });
}
