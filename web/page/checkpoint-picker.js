// Two menus that choose a run and one of its checkpoints, by changing the view's URL.

import { element, redrawFor } from "./elements.js";
import { count } from "./format.js";
import { go } from "./router.js";

/**
 * Fills `box`. Returns show(runId, step), to call with what Python's `runs.locate` made of the URL.
 * `none` labels a choice of no run, which is `?run=none`.
 */
export function checkpointPicker(tab, box, { view, none }) {
  const runMenu = element("select", { ariaLabel: "Run" });
  const stepMenu = element("select", { ariaLabel: "Checkpoint" });
  let usable = [];
  let chosen = {};

  function draw() {
    const steps = usable.find(({ id }) => id === chosen.id)?.checkpoints.toReversed() ?? [];
    const names = usable.map(({ id, name }) => [name, id]);
    if (none) names.push([none, "none"]);
    const value = chosen.id ?? "none";
    const prompt = !names.some(([, id]) => id === value) && "Choose a run";
    redrawFor(runMenu, [names, prompt], () => [
      prompt && element("option", { value: "", disabled: true }, prompt),
      ...names.map(([name, id]) => new Option(name, id)),
    ]);
    redrawFor(stepMenu, steps, () => steps.map((step) => new Option(`Step ${count(step)}`, step)));
    runMenu.value = prompt ? "" : value;
    stepMenu.value = chosen.step;
    stepMenu.hidden = !steps.length;
    box.hidden = !usable.length;
  }

  box.classList.add("checkpoint-picker");
  box.append(runMenu, stepMenu);
  runMenu.onchange = () => go(view, { run: runMenu.value });
  stepMenu.onchange = () => go(view, { run: runMenu.value, step: stepMenu.value });
  tab.on("runs", ({ runs }) => {
    usable = runs.filter(({ checkpoints }) => checkpoints.length);
    draw();
  });
  return (id, step) => {
    chosen = { id, step };
    draw();
  };
}
