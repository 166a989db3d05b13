// Starts Python, then carries commands to it and its events back. See tunetab/tab/.

import { bootPython } from "./boot.js";
import { replay } from "./replay.js";
import { openScratchFile, sweepScratchFiles } from "./scratch.js";
import { openStorage } from "./storage.js";

function post(json, buffer) {
  postMessage({ json, buffer }, buffer instanceof ArrayBuffer ? [buffer] : []);
}

sweepScratchFiles().catch(() => {}); // a private window may have no such disk

try {
  const pyodide = await bootPython();
  // After a fatal error, such as a stack overflow, Python's promises never settle. Closing frees
  // the GPU and the locks for other tabs.
  pyodide._api.on_fatal = (error) => {
    reportError(error);
    close();
  };
  const root = new URL("..", import.meta.url).href;
  const { start } = pyodide.pyimport("tunetab.tab.main");
  const receive = start(root, post, openStorage, replay, openScratchFile);
  onmessage = ({ data }) => receive(data.json, data.buffer);
} catch (error) {
  // The page hears of uncaught errors, but not of a rejected top-level await.
  reportError(error);
}
