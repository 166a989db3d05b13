// The settings of a new run: a few in plain view, and all the others folded away.

import { byId, element, redrawFor, showText } from "../../elements.js";
import { count } from "../../format.js";
import { Field } from "./field.js";

const PLAIN = ["train.epochs", "train.steps", "train.lr", "network.linear", "train.batch_size", "train.max_length"];
// These have controls of their own: model cards, files, columns, the objective and the start.
const ELSEWHERE = /^model\.name_or_path|_path$|\.columns\.|^objective\./;

function connectStart(tab) {
  const menu = byId("start");
  let runs = [];
  let chosen = {};

  function draw() {
    const { start, start_path } = chosen;
    const options = runs.map(({ id, name }) => [id === start ? start_path : name, id]);
    if (start_path && !runs.some(({ id }) => id === start)) options.unshift([start_path, "named"]);
    redrawFor(menu, options, () => [["A new adapter", ""], ...options].map((x) => new Option(...x)));
    menu.value = options.find(([text]) => text === start_path)?.[1] ?? "";
    byId("start-field").hidden = !options.length;
  }

  tab.on("runs", (event) => {
    runs = event.runs.filter(({ checkpoints }) => checkpoints.length);
    draw();
  });
  tab.on("settings", (settings) => {
    chosen = settings;
    draw();
  });
  menu.onchange = () => menu.value !== "named" && tab.send("start_from", { run: menu.value || null });
}

export function connectSettings(tab) {
  const [plain, folded, ofDataset] = [[], [], []];
  let settings;

  tab.on("form", ({ fields }) => {
    const sections = new Map();
    plain.push(...PLAIN.map((key) => new Field(tab, fields.find((schema) => schema.key === key))));
    for (const schema of fields.filter(({ key }) => !PLAIN.includes(key) && !ELSEWHERE.test(key))) {
      const field = new Field(tab, schema);
      if (schema.key.startsWith("datasets")) {
        ofDataset.push(field);
        continue;
      }
      folded.push(field);
      sections.set(schema.section, [...(sections.get(schema.section) ?? []), field.box]);
    }
    byId("plain-fields").append(...plain.map(({ box }) => box));
    byId("dataset-fields").append(...ofDataset.map(({ box }) => box));
    for (const [title, boxes] of sections) {
      const grid = element("div", { className: "fields" }, ...boxes);
      byId("setting-sections").append(element("fieldset", {}, element("legend", {}, title), grid));
    }
  });

  tab.on("settings", (event) => {
    settings = event;
    for (const field of [...plain, ...folded, ...ofDataset]) field.draw(settings);
    const changed = folded.filter(({ key }) => key in settings.values).length;
    showText(byId("settings-changed"), changed ? `${count(changed)} changed` : null);
  });

  tab.on("data", ({ shown }) => {
    for (const field of ofDataset) {
      field.key = field.key.replace(/\d+/, shown?.dataset ?? 0);
      if (settings) field.draw(settings);
    }
  });

  byId("settings-search").oninput = ({ target }) => {
    const words = target.value.toLowerCase().split(/\s+/);
    for (const field of folded) field.box.hidden = !field.matches(words);
    const above = [...plain, ...ofDataset].some((field) => field.matches(words));
    const none = above ? "That setting is further up the page." : "No setting has those words.";
    showText(byId("settings-none"), folded.every(({ box }) => box.hidden) ? none : null);
  };
  byId("settings-reset").onclick = () => tab.send("reset_settings");
  connectStart(tab);
}
