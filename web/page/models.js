// The choice of base model.

import { byId, element, redraw } from "./elements.js";
import { shortName, size } from "./format.js";

function whereabouts(model) {
  if (model.cached) return `${size(model.size)} · saved in this browser`;
  if (model.imported) return `${size(model.size)} · ready to load`;
  return model.size ? `${size(model.size)} download` : "Not downloaded yet";
}

export function connectModels(tab) {
  function choice(model, index, selected) {
    const radio = element("input", {
      id: `model-${index}`,
      type: "radio",
      name: "model",
      checked: model.name === selected,
      onchange: () => tab.send("select_model", { name: model.name }),
    });
    return element(
      "label",
      { className: "choice", title: model.name },
      radio,
      element("span", { className: "choice-name" }, shortName(model.name)),
      element("span", { className: "hint" }, whereabouts(model)),
    );
  }

  tab.on("models", ({ models, selected, can_download }) => {
    redraw(byId("models"), models.map((model, index) => choice(model, index, selected)));
    byId("model-offer").hidden = !can_download;
  });

  byId("model-download").onclick = () => tab.send("download_model");
}
