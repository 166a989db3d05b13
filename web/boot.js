// Starts Python in a module worker, with its libraries and the tunetab package ready to import.

// Copies of Pyodide's .mjs files: not every file host knows that ending to be JavaScript.
import createPyodideModule from "./vendor/pyodide/pyodide.asm.js";
import { loadPyodide } from "./vendor/pyodide/pyodide.esm.js";

// WebAssembly passes an address above 2 GiB as a negative number, and these functions of Pyodide
// then copy other bytes without a word. For each, the place of the address among its arguments.
const SIGNED_ADDRESSES = {
  _python2js_ascii: 0,
  _python2js_buffer_inner: 0,
  JsvBuffer_assignFromPtr: 1,
  JsvBuffer_assignToPtr: 1,
};

function withUnsignedAddresses(imports) {
  for (const [name, place] of Object.entries(SIGNED_ADDRESSES)) {
    const copy = imports?.env?.[name];
    if (!copy) continue;
    const mended = (...given) => {
      given[place] >>>= 0;
      return copy(...given);
    };
    imports.env[name] = Object.assign(mended, copy);
  }
  return imports;
}

// Not every host knows .wasm either, and Pyodide waits for ever on a response of another type.
const { instantiateStreaming } = WebAssembly;
WebAssembly.instantiateStreaming = async (source, imports) => {
  let response = await source;
  const headers = { "Content-Type": "application/wasm" };
  // A new response has no URL, under which the browser would keep the compiled code.
  if (response.headers.get("Content-Type") !== headers["Content-Type"]) {
    response = new Response(response.body, { status: response.status, headers });
  }
  return instantiateStreaming(response, withUnsignedAddresses(imports)).catch((error) => {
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
  pyodide.copiesAbove2GiB = true; // see tunetab/gpu/browser.py
  for (const archive of archives) installArchive(pyodide, archive);
  return pyodide;
}
