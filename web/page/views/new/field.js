// One setting, drawn from what the job's schema says of it (tunetab/tab/form.py).

import { element, showText } from "../../elements.js";

const WORDS = { true: "On", false: "Off" };

function makeControl({ kind, options }) {
  const words = (value) => new Option(WORDS[value] ?? value, value);
  if (kind === "menu") return element("select", {}, new Option("", ""), ...options.map(words));
  if (kind === "switch") return element("input", { type: "checkbox", role: "switch" });
  if (kind === "lines") return element("textarea", { rows: 2 });
  return element("input", { autocomplete: "off", spellcheck: false, autocapitalize: "off" });
}

export class Field {
  #schema;
  #hint;
  #problem;

  /** `key` may be changed, to show the same setting of another dataset. */
  constructor(tab, schema) {
    const { key, kind, title } = schema;
    const id = `setting-${key.replace(/\W+/g, "-")}`;
    this.#schema = schema;
    this.key = key;
    this.control = Object.assign(makeControl(schema), { id });
    this.control.setAttribute("aria-describedby", `${id}-hint ${id}-problem`);
    this.#problem = element("p", { id: `${id}-problem`, className: "problem", role: "alert", hidden: true });
    this.#hint = element("p", { id: `${id}-hint`, className: "hint" });
    const label = element("label", { htmlFor: id, title: key }, title);
    if (kind === "switch") Object.assign(label, { className: "switch" }).prepend(this.control);
    this.box = element(
      "div",
      { className: kind === "lines" ? "field wide" : "field" },
      label,
      kind !== "switch" && this.control,
      this.#hint,
      this.#problem,
    );

    this.control.onchange = () => {
      const { checked, value } = this.control;
      const switched = String(checked) === schema.default ? "" : String(checked);
      const text = kind === "switch" ? switched : value;
      tab.send("change_setting", { key: this.key, text });
    };
    // A correction counts at once, or Train would still be off when the pointer goes down on it.
    this.control.oninput = () => !this.#problem.hidden && this.control.onchange();
  }

  matches(words) {
    const { key, title, description } = this.#schema;
    return words.every((word) => `${key} ${title} ${description}`.toLowerCase().includes(word));
  }

  draw({ values, automatic, problems }) {
    const { control, key } = this;
    const { kind, description, default: usual } = this.#schema;
    const [text, unset] = [values[key] ?? "", automatic[key] ?? usual];
    if (kind === "switch") control.checked = (text || unset) === "true";
    else if (document.activeElement !== control) control.value = text;
    if (kind === "menu") control.options[0].text = unset ? `${WORDS[unset] ?? unset} (default)` : "Automatic";
    else control.placeholder = unset;
    // The schema's word on an unset value would contradict the one that the field shows.
    const hint = key in automatic ? description.replace(/ Unset, .*/, "") : description;
    showText(this.#hint, kind === "lines" ? `${hint} One on each line.` : hint);
    control.ariaInvalid = String(key in problems);
    showText(this.#problem, problems[key]);
    this.box.classList.toggle("changed", Boolean(text));
    if (key in problems) this.box.closest("details")?.setAttribute("open", "");
  }
}
