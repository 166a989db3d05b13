// Starts Python, then carries commands to it and its events back. See tunetab/tab/.

import { bootPython } from "./boot.js";
import { replay } from "./replay.js";
import { openStorage } from "./storage.js";

function post(json, buffer) {
  postMessage({ json, buffer }, buffer ? [buffer] : []);
}

try {
  const pyodide = await bootPython();
  const root = new URL("..", import.meta.url).href;
  const receive = pyodide.pyimport("tunetab.tab.main").start(root, post, openStorage, replay);
  onmessage = ({ data }) => receive(data.json, data.buffer);
} catch (error) {
  // The page hears of uncaught errors, but not of a rejected top-level await.
  reportError(error);
}
