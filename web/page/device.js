// Which GPU the tab has, or what to do when it has none.

import { byId } from "./elements.js";

export function connectDevice(tab) {
  tab.on("device", ({ name, software, half_matrices, problem }) => {
    const badge = byId("device");
    badge.textContent = problem ? "No WebGPU" : software ? "Software GPU" : name;
    badge.title = name;
    badge.dataset.tone = problem ? "error" : software ? "warning" : "good";
    byId("precision").hidden = !half_matrices;
    byId("no-gpu").hidden = !problem;
    byId("no-gpu-reason").textContent = problem ?? "";
  });

  tab.on("ready", () => {
    byId("workspace").inert = byId("benchmark").inert = false;
  });
}
