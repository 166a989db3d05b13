// Asking the user, telling the user, and handing things to the browser.

import { button, byId, element, iconButton } from "./elements.js";
import { size } from "./format.js";

// Pyodide's lengths are signed 32-bit numbers.
const MOST_BYTES = 2e9;

/** Resolves to whether `action` was pressed. The first focusable thing gets the keyboard. */
function ask({ title, action, tone }, ...body) {
  const dialog = element("dialog", { ariaLabel: title });
  const actions = element(
    "div",
    { className: "actions" },
    button("Cancel", "", () => dialog.close()),
    element("button", { className: tone, value: "yes" }, action),
  );
  dialog.append(element("form", { method: "dialog" }, element("h2", {}, title), ...body, actions));
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input")?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export function confirmAction({ title, text, action }) {
  return ask({ title, action, tone: "danger" }, element("p", {}, text));
}

/** It asks first. It goes with its entry, so the keyboard moves to the heading with that id. */
export function deleteButton(name, question, headingId, send, properties) {
  const onclick = async () => {
    if (!(await confirmAction({ ...question, action: "Delete" }))) return;
    send();
    byId(headingId).focus();
  };
  return iconButton("delete", `Delete ${name}`, onclick, properties);
}

/** Resolves to the text, or to null after Cancel. */
export async function askForText({ title, label, value = "", action }) {
  const input = element("input", { ariaLabel: label, value, required: true, maxLength: 200 });
  return (await ask({ title, action, tone: "primary" }, input)) ? input.value : null;
}

const atRisk = {};

/** While anything is at risk, the browser asks before it closes or reloads the page. */
export function guardLeaving(thing, isAtRisk) {
  atRisk[thing] = isAtRisk;
  onbeforeunload = Object.values(atRisk).some(Boolean) ? (leaving) => leaving.preventDefault() : null;
}

let toastTimer;

/** A short confirmation that goes by itself. Errors belong in an area's notice. */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 4000);
}

/** Resolves to whether the browser allowed it. */
export async function copyText(text) {
  const copied = await navigator.clipboard.writeText(text).then(() => true, () => false);
  toast(copied ? "Copied." : "The browser refused to copy. Select the text instead.");
  return copied;
}

/** `parts` are those of a Blob. */
export function saveFile(name, ...parts) {
  const url = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  element("a", { href: url, download: name }).click();
  // The browser may read the file only after asking where to put it.
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Resolves to the chosen Files, or to none. `properties` are those of a file input. */
export function pickFiles(properties = {}) {
  return new Promise((resolve) => {
    const input = element("input", { type: "file", hidden: true, ...properties });
    input.onchange = input.oncancel = () => {
      input.remove();
      resolve([...input.files]);
    };
    document.body.append(input);
    input.click();
  });
}

/** Sends `command` with the bytes of `blob`, or says in `area` why not. Resolves to whether it did. */
export async function sendBlob(tab, area, command, fields, blob) {
  let message = `That is ${size(blob.size)}, and a tab reads up to ${size(MOST_BYTES)}. Use the command line for it.`;
  try {
    if (blob.size <= MOST_BYTES) {
      tab.send(command, fields, await blob.arrayBuffer());
      return true;
    }
  } catch (error) {
    message = `The browser could not read that: ${error.message} Choose it again.`;
  }
  tab.dispatch({ type: "notice", area, level: "error", message });
  return false;
}

/** `sendBlob` for one chosen file, with its name. */
export async function sendPickedFile(tab, area, command, properties) {
  const [file] = await pickFiles(properties);
  return Boolean(file) && sendBlob(tab, area, command, { name: file.name }, file);
}
