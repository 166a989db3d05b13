// What several views say of a run, and do with it.

import { askForText, confirmAction } from "./dialogs.js";
import { element, icon, iconButton } from "./elements.js";
import { count } from "./format.js";
import { go, href } from "./router.js";

export const PHASES = {
  queued: { label: "Queued", tone: "" },
  starting: { label: "Starting", tone: "busy", here: true },
  training: { label: "Training", tone: "busy", here: true },
  pausing: { label: "Pausing", tone: "busy", here: true },
  stopping: { label: "Stopping", tone: "busy", here: true },
  elsewhere: { label: "Training in another tab", tone: "busy" },
  interrupted: { label: "Interrupted", tone: "warning" },
  paused: { label: "Paused", tone: "warning" },
  stopped: { label: "Stopped", tone: "" },
  failed: { label: "Failed", tone: "error" },
  finished: { label: "Finished", tone: "good" },
  imported: { label: "Imported", tone: "" },
};

export const stepsDone = (step, total) => `${count(step)} / ${count(total)}`;

export const deleteRunQuestion = (name) => ({
  title: "Delete this run?",
  text: `“${name}” is deleted for good, with its checkpoints and its copy of your data.`,
});

export function viewLink(view, params, { label, className = "button", ...properties }) {
  return element("a", { href: href(view, params), className, ...properties }, icon(view), label);
}

/** Rename, Clone and Delete. `place` keeps their ids apart. */
export function manageButtons(tab, run, place) {
  const { id, name } = run;

  async function rename() {
    const given = await askForText({ title: "Rename this run", label: "Name", value: name, action: "Rename" });
    if (given !== null) tab.send("rename_run", { id, name: given });
  }

  async function remove() {
    if (!(await confirmAction({ ...deleteRunQuestion(name), action: "Delete" }))) return;
    tab.send("delete_run", { id });
    if (place === "run") go("runs");
  }

  const action = (symbol, verb, onclick, disabled = false) =>
    iconButton(symbol, `${verb} ${name}`, onclick, { id: `${place}-${verb}-${id}`, title: verb, disabled });
  return [
    action("edit", "Rename", rename),
    action("copy", "Clone", () => go("new", { clone: id }), run.phase === "imported"),
    action("delete", "Delete", remove, !run.can_delete),
  ];
}
