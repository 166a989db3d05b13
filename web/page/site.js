// A static site: it stores its files for visits without a network, and says when that is done.

import { byId } from "./elements.js";

/** Whether a whole copy of the site's files is stored. It is the newest, if that could be had. */
async function storeFiles() {
  const registration = await navigator.serviceWorker.register("service-worker.js");
  await Promise.allSettled([registration.update()]);
  const worker = registration.installing ?? registration.waiting ?? registration.active;
  while (worker && !["activated", "redundant"].includes(worker.state)) {
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  return registration.active !== null;
}

export function connect(tab) {
  if (document.documentElement.dataset.hosting !== "static") return;
  const kept = { files: undefined, model: false };

  function show(change) {
    Object.assign(kept, change);
    const badge = byId("offline-badge");
    const ready = kept.files && kept.model;
    badge.hidden = !ready && kept.files !== false;
    badge.textContent = ready ? "Works offline" : "Online only";
    badge.title = ready ? "" : "This browser did not store the site's files.";
    badge.dataset.tone = ready ? "good" : "warning";
  }

  tab.on("model_kept", ({ kept: model }) => show({ model }));
  // By now the files are in the HTTP cache. Private windows may have no service workers.
  tab.on("ready", async () => show({ files: await storeFiles().catch(() => false) }));
}
