// A static site opens on its adapter, and stores itself for visits without a network.

import { byId } from "./elements.js";
import { go, route } from "./router.js";
import { storeFiles } from "./site-files.js";

/** A URL from before the site was republished names the adapter that it had then. */
function openOn(run) {
  const { view, params } = route();
  const outdated = params.run?.startsWith("site-") && params.run !== run;
  if (!location.hash || outdated) go(outdated ? view : "chat", { run }, { replace: true });
}

export function connect(tab) {
  const { hosting, demoRun } = document.documentElement.dataset;
  if (hosting !== "static") return;
  if (demoRun) openOn(demoRun);
  const state = { files: undefined, model: "coming" };

  function show(change) {
    const { files, model } = Object.assign(state, change);
    const badge = byId("offline-badge");
    badge.hidden = files !== false && !(files && model === "kept");
    badge.textContent = files ? "Works offline" : "Online only";
    badge.title = files ? "" : "This browser did not store the site's files.";
    badge.dataset.tone = files ? "good" : "warning";
    byId("offline-keep").hidden = !files || model !== "absent";
  }

  byId("offline-keep").onclick = () => tab.send("keep_model");
  tab.on("model_keeping", ({ state: model }) => show({ model }));
  tab.on("ready", async () => {
    tab.send("keep_model");
    // By now the files are in the HTTP cache. Private windows may have no service workers.
    show({ files: await storeFiles().catch(() => false) });
  });
}
