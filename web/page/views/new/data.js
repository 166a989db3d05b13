// The chosen files, and the columns of the one that is shown.

import { button, byId, element, icon, iconButton, redrawFor, showText, table } from "../../elements.js";
import { plural, size } from "../../format.js";
import { connectReport } from "./report.js";
import { pickData } from "./uploads.js";

const sameSlot = (a, b) => a.dataset === b?.dataset && a.role === b?.role;

function caption(file) {
  if (file.size === null) return "The job names this file. Choose it to go on.";
  const examples = file.examples !== null && plural(file.examples, "example");
  const role = file.slot.role === "validation" && "Validation";
  const facts = [role, file.files && plural(file.files, "file"), examples, size(file.size)];
  return file.description ?? facts.filter(Boolean).join(" · ");
}

function connectColumns(tab) {
  let parts = [];
  let dataset = 0;

  function send(changed) {
    const menus = [...byId("columns-table").querySelectorAll("select")];
    // The menu that has just changed comes last, and so takes its part from any other.
    const chosen = [...menus, changed].filter((menu) => menu?.value);
    const columns = Object.fromEntries(chosen.map((menu) => [menu.value, menu.dataset.column]));
    tab.send("map_columns", { dataset, columns });
  }

  function row({ name, part, sample }, index) {
    const menu = element(
      "select",
      { id: `column-${index}`, ariaLabel: `Column ${name}`, data: { column: name } },
      new Option("Not used", ""),
      ...parts.map(([value, title]) => new Option(title, value, false, value === part)),
    );
    menu.onchange = () => send(menu);
    return [element("strong", {}, name), element("span", { className: "sample" }, sample), menu];
  }

  tab.on("form", ({ fields }) => {
    const own = fields.filter(({ key }) => key.includes(".columns."));
    parts = own.map(({ key, title }) => [key.split(".").at(-1), title]);
  });

  tab.on("data", ({ columns, shown }) => {
    byId("columns").hidden = !columns;
    if (!columns) return;
    dataset = shown.dataset;
    // Redrawn also when Python has overruled a choice.
    const chosen = [...byId("columns-table").querySelectorAll("select")].map((menu) => menu.value);
    redrawFor(byId("columns-table"), [columns.columns, chosen], () => [
      table("Columns", ["Column", "First value", "Used as"], columns.columns.map(row), { hideCaption: true }),
    ]);
    showText(byId("columns-problem"), columns.problem);
    byId("columns-use").hidden = columns.is_clear;
    if (!columns.is_clear) byId("columns").open = true;
  });

  byId("columns-use").onclick = () => send();
}

export function connectData(tab) {
  function fileRow(file, shown, several) {
    const { slot, name } = file;
    const id = `file-${slot.dataset}-${slot.role}`;
    const show = () => tab.send("show_data", { slot });
    const remove = () => {
      tab.send("remove_data", { slot });
      byId("data-title").focus();
    };
    const title = several ? button(name, "link", show, { id }) : name;
    return element(
      "li",
      { ariaCurrent: String(several && sameSlot(slot, shown)), data: { role: slot.role } },
      icon("file"),
      element(
        "div",
        {},
        element("p", { className: "data-name" }, title),
        element("p", { className: "hint" }, caption(file)),
      ),
      file.size === null && button("Choose", "primary", () => pickData(tab, slot), { ariaLabel: `Choose ${name}` }),
      iconButton("close", `Remove ${name}`, remove, { id: `${id}-remove` }),
    );
  }

  function exampleCard({ id, title, description }) {
    const onclick = () => {
      tab.send("choose_example", { id });
      byId("data-title").focus({ preventScroll: true });
    };
    return element(
      "button",
      { type: "button", className: "choice", onclick },
      element("span", { className: "choice-name" }, title),
      element("span", { className: "hint" }, description),
    );
  }

  tab.on("form", ({ examples }) => byId("examples").append(...examples.map(exampleCard)));

  tab.on("data", ({ files, shown, report, needs_model }) => {
    const filled = files.length > 0;
    byId("dropzone").classList.toggle("filled", filled);
    byId("data-pick-label").textContent = ["Choose files", "Replace"][files.length] ?? "Replace all";
    const pasted = files.length === 1 && files[0].name.startsWith("pasted.");
    showText(byId("data-paste"), pasted ? "Edit" : filled ? null : "Paste");
    byId("data-files").hidden = byId("data-add").hidden = byId("dataset-options").hidden = !filled;
    byId("data-offers").hidden = byId("data-folder").hidden = filled;
    byId("data-format").hidden = Boolean(report);
    const validation = shown && { dataset: shown.dataset, role: "validation" };
    byId("data-validation").hidden = !shown || files.some(({ slot }) => sameSlot(slot, validation));
    byId("data-validation").onclick = () => pickData(tab, validation);
    redrawFor(byId("data-files"), [files, shown], () =>
      files.map((file) => fileRow(file, shown, files.length > 1)),
    );
    byId("data-waiting").hidden = !needs_model;
  });

  connectColumns(tab);
  connectReport(tab);
}
