// The page of tunetab_server/remote_tab.py. It posts what its worker says, in order, which the
// worker cannot do itself while Python is busy.

const base = new URL(`../remote/${encodeURIComponent(location.hash.slice(1))}/`, import.meta.url);
const worker = new Worker(new URL("remote-worker.js", import.meta.url), { type: "module" });

let posted = Promise.resolve();
function report(kind, body) {
  const post = () => fetch(new URL(`reports/${kind}`, base), { method: "POST", body });
  posted = posted.then(post).catch((error) => {
    if (kind !== "crash") report("crash", `A report could not be sent: ${error}`);
  });
}

worker.onmessage = ({ data }) => report(data.kind, data.body);
worker.onerror = (event) => report("crash", event.message ?? "The worker could not be loaded.");
worker.postMessage(base.href);

// This response never ends while both sides live, so each learns when the other has gone.
try {
  await (await fetch(new URL("lifeline", base))).text();
} finally {
  worker.terminate();
  document.querySelector("p").textContent = "The command has ended. You can close this tab.";
}
