// The choice of objective, its own settings, and the editor for one in Python.

import { button, byId } from "../../elements.js";
import { Field } from "./field.js";

const CODE = "objective.code";

export function connectObjective(tab) {
  const code = byId("code");
  const fields = [];

  code.onchange = () => tab.send("change_setting", { key: CODE, text: code.value });

  code.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || code.readOnly) return;
    event.preventDefault();
    const line = code.value.slice(0, code.selectionStart).split("\n").at(-1);
    // The one way to type into a textarea that its undo still follows.
    document.execCommand("insertText", false, `\n${line.match(/^ */)}${line.endsWith(":") ? "    " : ""}`);
  };

  tab.on("form", (form) => {
    const own = form.fields.filter(({ key }) => key.startsWith("objective."));
    for (const schema of own.filter(({ key }) => ![CODE, "objective.type"].includes(key))) {
      const field = new Field(tab, schema);
      if (schema.key.endsWith("name_or_path")) {
        field.control.setAttribute("list", "model-names");
        field.box.classList.add("wide", "first");
      }
      fields.push(field);
    }
    byId("objective-fields").append(...fields.map(({ box }) => box));
    for (const [title, source] of Object.entries(form.starters)) {
      const use = () => Object.assign(code, { value: source }).onchange();
      byId("code-starters").append(button(title, "link", use));
    }
  });

  tab.on("settings", (settings) => {
    const { objective, objective_keys, unfit_objectives, code_needs_consent, values } = settings;
    for (const radio of byId("objectives").querySelectorAll("input")) {
      radio.checked = radio.value === objective;
      radio.disabled = unfit_objectives.includes(radio.value);
    }
    for (const field of fields) {
      field.draw(settings);
      field.box.hidden = !objective_keys.includes(field.key);
    }
    byId("objective-fields").hidden = fields.every(({ box }) => box.hidden);
    byId("code-box").hidden = !objective_keys.includes(CODE);
    byId("code-consent").hidden = !code_needs_consent;
    byId("code-actions").hidden = code.readOnly = code_needs_consent;
    if (document.activeElement !== code || code_needs_consent) code.value = values[CODE] ?? "";
    byId("code-allow").onclick = () => {
      tab.send("allow_code", { code: values[CODE] });
      code.focus();
    };
  });

  byId("objectives").onchange = ({ target }) => tab.send("choose_objective", { objective: target.value });
  byId("code-check").onclick = () => tab.send("check_code");
}
