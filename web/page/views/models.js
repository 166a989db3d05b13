// The choice of base model and of its weight format.

import { byId, element, redraw, showText } from "../elements.js";
import { count, FORMATS, gpuMemory, shortName, size } from "../format.js";

const ADVICE = { gpu: "Recommended on a real GPU", quick: "For a quick try" };

function whereabouts(model) {
  if (model.problem) return "Cannot be used";
  if (model.cached) return `${size(model.size)} saved in this browser`;
  if (model.imported) return `${size(model.size)} ready to load`;
  return model.size ? `${size(model.size)} download` : "Looking it up…";
}

function facts(model) {
  const { format, memory } = model;
  const planned = memory?.size ? `${gpuMemory(memory.size)} GPU memory` : memory && "does not fit";
  return [whereabouts(model), format !== "stored" && FORMATS[format], planned]
    .filter(Boolean)
    .join(" · ");
}

export function connectModels(tab) {
  function choice(model, index) {
    const radio = element("input", {
      id: `model-${index}`,
      type: "radio",
      name: "model",
      onchange: () => tab.send("select_model", { name: model.name }),
    });
    const advice = ADVICE[model.advice];
    return element(
      "label",
      { className: "choice", title: model.name },
      radio,
      element(
        "span",
        { className: "choice-title" },
        element("span", { className: "choice-name" }, shortName(model.name)),
        advice && element("span", { className: "choice-advice" }, advice),
      ),
      element("span", { className: "hint" }),
    );
  }

  tab.on("models", ({ models, selected, formats, planned_length, can_download }) => {
    // Cards stay in place while their sizes arrive, or a click on one could be lost.
    const cards = byId("models").children;
    if (models.some(({ name }, index) => cards[index]?.title !== name)) {
      redraw(byId("models"), models.map(choice));
    }
    models.forEach((model, index) => {
      cards[index].querySelector("input").checked = model.name === selected;
      showText(cards[index].querySelector(".hint"), facts(model));
    });
    const chosen = models.find((model) => model.name === selected);
    for (const radio of byId("formats").querySelectorAll("input")) {
      radio.checked = radio.value === chosen.format;
      radio.disabled = !formats.includes(radio.value);
    }
    const rows = planned_length ? `rows of ${count(planned_length)} tokens` : "your data";
    // A small model may well plan more than a large one, which has to recompute.
    byId("model-basis").textContent =
      `Memory is planned for training on ${rows}, using spare room for speed.`;
    showText(byId("model-problem"), chosen.problem ?? chosen.memory?.problem);
    byId("model-offer").hidden = !can_download;
    byId("model-origin").textContent = chosen.original_size
      ? `The weights are converted from the ${size(chosen.original_size)} original, which is fetched once.`
      : "The model downloads once.";
  });

  byId("formats").onchange = ({ target }) => tab.send("select_format", { format: target.value });
  byId("model-download").onclick = () => tab.send("download_model");
  byId("lookup").onsubmit = (event) => {
    event.preventDefault();
    tab.send("add_model", { name: byId("lookup-name").value });
  };
}
