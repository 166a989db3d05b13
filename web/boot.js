// Starts Python in a module worker, with its libraries and the tunetab package ready to import.

import { loadPyodide } from "./vendor/pyodide/pyodide.mjs";

async function download(path) {
  const response = await fetch(new URL(path, import.meta.url));
  if (!response.ok) throw new Error(`${response.url} answered HTTP ${response.status}.`);
  return response;
}

async function downloadArchives() {
  const runtime = download("runtime.zip");
  const wheels = download("vendor/wheels/index.json")
    .then((index) => index.json())
    .then((names) => Promise.all(names.map((name) => download(`vendor/wheels/${name}`))));
  const responses = (await Promise.all([runtime, wheels])).flat();
  return Promise.all(responses.map((response) => response.arrayBuffer()));
}

export function installArchive(pyodide, zip) {
  const [extractDir] = pyodide.pyimport("site").getsitepackages();
  pyodide.unpackArchive(zip, "zip", { extractDir });
}

// onProgress(done, total) counts stages: the interpreter, then the packages.
export async function bootPython(onProgress = () => {}) {
  onProgress(0, 2);
  const indexURL = new URL("vendor/pyodide/", import.meta.url).href;
  const [pyodide, archives] = await Promise.all([loadPyodide({ indexURL }), downloadArchives()]);
  onProgress(1, 2);
  for (const archive of archives) installArchive(pyodide, archive);
  onProgress(2, 2);
  return pyodide;
}
