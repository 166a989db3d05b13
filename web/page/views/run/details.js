// The checkpoints of the shown run, and the settings that it started with.

import { byId, element, redrawFor } from "../../elements.js";
import { count } from "../../format.js";
import { viewLink } from "../../run-actions.js";

function checkpoint({ id, checkpoints, result_step }, step) {
  const title = `Step ${count(step)}`;
  const link = (view, label) =>
    viewLink(view, { run: id, step }, {
      label,
      id: `checkpoint-${view}-${step}`,
      className: "button quiet",
      ariaLabel: `${label}: ${title}`,
    });
  const isBest = step === result_step && step !== checkpoints.at(-1);
  return element(
    "li",
    {},
    element("span", {}, title, isBest && element("span", { className: "badge", data: { tone: "good" } }, "Best")),
    link("chat", "Chat"),
    link("evaluate", "Evaluate"),
    link("export", "Export"),
  );
}

const terms = (settings) =>
  settings.map(({ title, value }) => element("div", {}, element("dt", {}, title), element("dd", {}, value)));

export function connectDetails(tab) {
  tab.on("run", ({ run }) => {
    if (!run) return;
    byId("checkpoints-none").hidden = run.checkpoints.length > 0;
    redrawFor(byId("checkpoints"), [run.id, run.checkpoints, run.result_step], () =>
      run.checkpoints.toReversed().map((step) => checkpoint(run, step)),
    );
  });

  tab.on("run_settings", ({ sections }) => {
    const changed = Object.values(sections).flat().filter((setting) => setting.changed);
    byId("run-settings").replaceChildren(...terms(changed));
    byId("run-all-settings").replaceChildren(
      ...Object.entries(sections).map(([title, settings]) =>
        element("div", {}, element("h3", {}, title), element("dl", { className: "facts" }, ...terms(settings))),
      ),
    );
  });
}
