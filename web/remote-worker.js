// Starts Python and hands over to remote.py, which fetches calls and runs them.

import { bootPython, installArchive } from "./boot.js";
import { replay } from "./replay.js";
import { openStorage } from "./storage.js";

function report(kind, body) {
  postMessage({ kind, body: new Blob([body]) });
}

function forward(kind) {
  return {
    write(bytes) {
      report(kind, bytes);
      return bytes.length;
    },
  };
}

onmessage = async ({ data: base }) => {
  try {
    const packages = fetch(`${base}packages.zip`).then((response) => response.arrayBuffer());
    const pyodide = await bootPython();
    pyodide.setStdout(forward("stdout"));
    pyodide.setStderr(forward("stderr"));
    // After a fatal error, such as running out of memory, Python's promises never settle.
    pyodide._api.on_fatal = (error) => report("crash", String(error));
    // For a call that needs IndexedDB, since the content security policy leaves Python no import().
    pyodide.registerJsModule("tab_storage", { openStorage });
    installArchive(pyodide, await packages);
    await pyodide.pyimport("remote").serve_calls(base, report, replay);
  } catch (error) {
    report("crash", String(error));
  }
};
