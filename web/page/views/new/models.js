// The choice of base model and of its weight format.

import { byId, element, redrawFor, showText } from "../../elements.js";
import { count, FORMATS, gpuMemory, shortName, size } from "../../format.js";

const ADVICE = { gpu: "Best on a real GPU", quick: "For a quick try" };

function whereabouts(model) {
  if (model.problem) return "Cannot be trained";
  if (!model.size) return "Looking it up…";
  const state = model.cached ? "saved here" : model.imported ? "ready to load" : "download";
  return [`${size(model.size)} ${state}`, FORMATS[model.format]].filter(Boolean).join(" · ");
}

function planned({ memory, problem }) {
  if (memory) return memory.size ? `${gpuMemory(memory.size)} GPU memory` : "Cannot train as set";
  // A space keeps the card's height until the plan comes.
  return problem ? "" : "\u00a0";
}

export function connectModels(tab) {
  function card({ name, advice }, index) {
    const onchange = () => tab.send("select_model", { name });
    return element(
      "label",
      { className: "choice", title: name },
      element("input", { id: `model-${index}`, type: "radio", name: "model", onchange }),
      element("span", { className: "choice-name" }, shortName(name)),
      element("span", { className: "hint" }),
      element("span", { className: "hint" }),
      ADVICE[advice] && element("span", { className: "choice-advice" }, ADVICE[advice]),
    );
  }

  tab.on("models", ({ models, selected, formats, planned_length, can_download }) => {
    const names = models.map(({ name }) => name);
    redrawFor(byId("models"), names, () => models.map(card));
    redrawFor(byId("model-names"), names, () => names.map((name) => new Option(name)));
    models.forEach((model, index) => {
      const box = byId("models").children[index];
      const [where, memory] = box.querySelectorAll(".hint");
      box.querySelector("input").checked = model.name === selected;
      showText(where, whereabouts(model));
      showText(memory, planned(model));
      where.classList.toggle("cached", model.cached);
    });
    const chosen = models.find((model) => model.name === selected);
    for (const radio of byId("formats").querySelectorAll("input")) {
      radio.checked = radio.value === chosen.format;
      radio.disabled = !formats.includes(radio.value);
    }
    const rows = planned_length ? `rows of ${count(planned_length)} tokens` : "your data";
    // A small model may well plan more than a large one, which has to recompute.
    byId("model-basis").textContent =
      `GPU memory is planned for training on ${rows}, using spare room for speed.`;
    showText(byId("model-problem"), chosen.problem);
    byId("model-offer").hidden = byId("data-download").hidden = !can_download;
    byId("model-origin").textContent = chosen.original_size
      ? `These weights are converted from the ${size(chosen.original_size)} original, which is fetched once.`
      : "The model downloads once, when it is first needed.";
  });

  byId("formats").onchange = ({ target }) => tab.send("select_format", { format: target.value });
  byId("model-download").onclick = byId("data-download").onclick = () => tab.send("download_model");
  byId("lookup").onsubmit = (event) => {
    event.preventDefault();
    tab.send("add_model", { name: byId("lookup-name").value });
  };
}
