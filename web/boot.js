// Starts Python in a module worker, with its libraries and the tunetab package ready to import.

// Copies of Pyodide's .mjs files: not every file host knows that ending to be JavaScript.
import createPyodideModule from "./vendor/pyodide/pyodide.asm.js";
import { loadPyodide } from "./vendor/pyodide/pyodide.esm.js";

// Nor does every host know .wasm, and Pyodide waits for ever on a response of another type.
const { instantiateStreaming } = WebAssembly;
WebAssembly.instantiateStreaming = async (source, imports) => {
  let response = await source;
  const headers = { "Content-Type": "application/wasm" };
  // A new response has no URL, under which the browser would keep the compiled code.
  if (response.headers.get("Content-Type") !== headers["Content-Type"]) {
    response = new Response(response.body, { status: response.status, headers });
  }
  return instantiateStreaming(response, imports).catch((error) => {
    reportError(error);
    throw error;
  });
};

async function download(path) {
  const response = await fetch(new URL(path, import.meta.url));
  if (!response.ok) throw new Error(`${response.url} answered HTTP ${response.status}.`);
  return response;
}

async function downloadArchives() {
  const paths = await (await download("packages.json")).json();
  return Promise.all(paths.map(async (path) => (await download(path)).arrayBuffer()));
}

export function installArchive(pyodide, zip) {
  const [extractDir] = pyodide.pyimport("site").getsitepackages();
  pyodide.unpackArchive(zip, "zip", { extractDir });
}

export async function bootPython() {
  const indexURL = new URL("vendor/pyodide/", import.meta.url).href;
  const [pyodide, archives] = await Promise.all([
    loadPyodide({ indexURL, createPyodideModule }),
    downloadArchives(),
  ]);
  for (const archive of archives) installArchive(pyodide, archive);
  return pyodide;
}
