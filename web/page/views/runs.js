// Every run that this browser keeps.

import { button, byId, element, redraw } from "../elements.js";
import { count, moment, shortName } from "../format.js";
import { PHASES } from "./run.js";

export function connect(tab) {
  const dialog = byId("confirm-delete");

  function confirmDelete(run) {
    byId("confirm-name").textContent = run.data_name;
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue === "delete") tab.send("delete_run", { id: run.id });
    };
    dialog.showModal();
  }

  function open(run) {
    location.hash = `#/run?run=${run.id}`;
  }

  function row(run) {
    const title = `${run.data_name}, ${moment(run.created)}`;
    const progress = `${PHASES[run.phase].label}, step ${count(run.step)} of ${count(run.total_steps)}`;
    const caption = [progress, shortName(run.model_name), moment(run.created)].join(" · ");
    const action = (label, className, onclick) =>
      Object.assign(button(label, className, onclick), {
        id: `${label}-${run.id}`,
        ariaLabel: `${label} ${title}`,
      });
    return element(
      "li",
      { ariaCurrent: String(run.shown) },
      element(
        "div",
        {},
        element("p", { className: "run-name" }, run.data_name),
        element("p", { className: "hint" }, caption),
      ),
      run.can_open && action("Open", "link", () => open(run)),
      run.can_delete && action("Delete", "link remove", () => confirmDelete(run)),
    );
  }

  tab.on("runs", ({ runs }) => {
    byId("history").hidden = !runs.length;
    redraw(byId("runs"), runs.map(row));
    // Leaving would lose a checkpoint that did not fit in storage.
    onbeforeunload = runs.some((run) => run.unsaved) ? (event) => event.preventDefault() : null;
  });
}
