// One curve of several runs, and the settings in which they differ.

import { addPoints, Chart, curveTitle } from "../../chart.js";
import { byId, element, redraw, redrawFor, table } from "../../elements.js";

export function connectComparison(tab) {
  const chart = new Chart(byId("comparison-chart"));
  const menu = byId("comparison-curve");
  let runs = [];
  let chosen = "loss";

  function draw() {
    const names = [...new Set(["loss", ...runs.flatMap(({ curves }) => Object.keys(curves))])];
    const name = names.includes(chosen) ? chosen : "loss";
    redrawFor(menu, names, () => names.map((each) => new Option(curveTitle(each), each)));
    menu.value = name;
    const dots = name.startsWith("validation/");
    const smooth = !dots && name !== "lr";
    const lines = runs.map((run, colour) => ({ label: run.name, colour, dots, smooth, ...run.curves[name] }));
    chart.show(curveTitle(name), lines, Math.max(1, ...lines.map(({ steps }) => steps?.at(-1) ?? 0)));
  }

  tab.on("comparison", (event) => {
    runs = event.runs;
    byId("comparison").hidden = !runs.length;
    const headings = runs.map(({ name }, colour) => element("span", { data: { colour } }, name));
    const rows = Object.entries(event.differences).map(([title, values]) => [
      title,
      ...values.map((value) => element("span", { className: "difference", title: value }, value || "Unset")),
    ]);
    const same = runs.length > 1 && element("p", { className: "hint" }, "These runs have the same settings.");
    const caption = "Settings that differ";
    redraw(byId("comparison-settings"), [rows.length ? table(caption, ["Setting", ...headings], rows) : same]);
    draw();
  });

  tab.on("points", (points) => {
    const run = runs.find(({ id }) => id === points.run);
    if (!run || byId("view-runs").hidden) return;
    addPoints(run.curves, points);
    draw();
  });

  menu.onchange = () => {
    chosen = menu.value;
    draw();
  };
}
