// Getting data to Python: picked, dropped or pasted.

import { pickFiles } from "../../dialogs.js";
import { byId } from "../../elements.js";

let form; // the "form" event

/** `chosen` are [path, File]. Resolves to their list and their bytes, as ChooseFiles takes them. */
async function read(chosen) {
  // Of a folder's other files, which may be huge, Python only needs the names.
  const isRead = (path) => !path.includes("/") || form.suffixes.some((x) => path.toLowerCase().endsWith(x));
  const parts = chosen.map(([path, file]) => (isRead(path) ? file : new Blob()));
  const files = chosen.map(([path], index) => ({ path, size: parts[index].size }));
  const all = new Blob(parts);
  return { files, bytes: all.size > form.most_bytes ? undefined : await all.arrayBuffer() };
}

/** `chosen` is as for `read`, or a promise of that. `into` is as in ChooseFiles. */
async function upload(tab, chosen, into) {
  const cancelled = new Promise((onCancel) => {
    tab.dispatch({ type: "progress", area: "upload", label: "Reading your files", cancellable: true, onCancel });
  });
  try {
    const outcome = await Promise.race([Promise.resolve(chosen).then(read), cancelled.then(() => null)]);
    if (outcome) tab.send("choose_files", { files: outcome.files, into }, outcome.bytes);
  } catch (error) {
    const message = `The browser could not read that: ${error.message} Choose it again.`;
    tab.dispatch({ type: "notice", area: "upload", level: "error", message });
  } finally {
    tab.dispatch({ type: "idle", area: "upload" });
  }
}

export async function pickData(tab, into, properties = {}) {
  const files = await pickFiles({ multiple: typeof into === "string", ...properties });
  const chosen = files.map((file) => [file.webkitRelativePath || file.name, file]);
  if (files.length) await upload(tab, chosen, into);
}

/** [path, File] for a dropped file, or for all that lies in a dropped folder. */
async function filesOf(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length; ) {
    const visible = some.filter(({ name }) => !name.startsWith("."));
    found.push(...(await Promise.all(visible.map(filesOf))).flat());
  }
  return found;
}

async function droppedFiles(dropped) {
  const lists = dropped.map(([entry, file]) => (entry?.isDirectory ? filesOf(entry) : [[file.name, file]]));
  const chosen = (await Promise.all(lists)).flat();
  if (!chosen.length) throw new Error("The folder is empty.");
  return chosen;
}

const isShown = () => !byId("workspace").inert && !byId("view-new").hidden;

function connectDrops(tab) {
  // The whole window takes drops: a near miss would otherwise open the file in place of the page.
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("data").classList.add("hovering");
  });
  addEventListener("dragleave", () => byId("data").classList.remove("hovering"));
  addEventListener("drop", (event) => {
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
    if (!items.length) return;
    event.preventDefault();
    byId("data").classList.remove("hovering");
    if (!isShown()) return;
    // The items are gone once this handler returns.
    const dropped = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    upload(tab, droppedFiles(dropped), "instead");
  });
}

function connectPasting(tab) {
  const [dialog, text] = [byId("paste-dialog"), byId("paste-text")];
  const kind = dialog.querySelector("form").elements["paste-kind"];

  text.oninput = () => {
    if (/^[\s[]*\{/.test(text.value)) kind.value = "jsonl";
  };
  dialog.onclose = () => {
    if (dialog.returnValue !== "use") return;
    const { buffer } = new TextEncoder().encode(text.value);
    tab.send("choose_file", { name: `pasted.${kind.value}` }, buffer);
  };
  byId("paste-cancel").onclick = () => dialog.close();
  byId("data-paste").onclick = () => {
    dialog.returnValue = "";
    dialog.showModal();
  };

  addEventListener("paste", (event) => {
    if (!isShown() || event.target.closest("input:not([type=radio]), textarea, dialog")) return;
    event.preventDefault();
    const files = [...event.clipboardData.files].filter(({ type }) => !type.startsWith("image/"));
    if (files.length) return upload(tab, files.map((x) => [x.name, x]), "instead");
    text.value = event.clipboardData.getData("text/plain");
    text.oninput();
    byId("data-paste").click();
  });
}

export function connectUploads(tab) {
  tab.on("form", (event) => (form = event));
  byId("data-pick").onclick = () => pickData(tab, "instead");
  byId("data-folder").onclick = () => pickData(tab, "instead", { webkitdirectory: true });
  byId("data-add").onclick = () => pickData(tab, "beside");
  connectDrops(tab);
  connectPasting(tab);
}
