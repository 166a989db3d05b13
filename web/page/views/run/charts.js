// The curves of the shown run: its loss, and a small chart for each other number.

import { addPoints, Chart, curveTitle } from "../../chart.js";
import { byId, element } from "../../elements.js";
import { PHASES } from "../../run-actions.js";

const ALWAYS = ["loss", "gradient_norm", "lr"];

export function connectCharts(tab) {
  const charts = new Map([["loss", { chart: new Chart(byId("chart")) }]]);
  let shown = { run: null, curves: {} };
  let run = null;

  function addChart(name) {
    const box = element("div");
    const title = element("h2", {}, curveTitle(name));
    const card = element("section", { className: "card" }, title, box);
    byId("run-charts").append(card);
    charts.set(name, { chart: new Chart(box), card });
  }

  function draw() {
    const { curves } = shown;
    // While it trains there is room for what is to come, but never so much that the curve is lost.
    const step = curves.loss?.steps.at(-1) ?? 0;
    const ahead = Math.max(20, 2 ** Math.ceil(Math.log2(2 * step)));
    const lastStep = run && Math.min(run.total_steps, PHASES[run.phase].tone === "busy" || !step ? ahead : step);
    const own = Object.keys(curves).map((name) => name.replace(/^validation\//, ""));
    const names = new Set([...ALWAYS, ...own]);
    for (const name of names) if (!charts.has(name)) addChart(name);
    for (const [name, { chart, card }] of charts) {
      if (card) card.hidden = !names.has(name);
      const lines = [
        { label: name === "lr" ? "Rate" : "Training", colour: 0, smooth: name !== "lr", ...curves[name] },
        { label: "Validation", colour: 1, dots: true, ...curves[`validation/${name}`] },
      ];
      chart.show(curveTitle(name), lines, lastStep);
    }
    byId("loss-advice").textContent = curves["validation/loss"]
      ? "Lower is better. Validation is on rows that the model never trains on."
      : "Lower is better.";
  }

  tab.on("run", (event) => {
    run = event.run;
    draw();
  });
  tab.on("curves", (event) => {
    shown = event;
    draw();
  });
  tab.on("points", (points) => {
    if (points.run !== shown.run) return;
    addPoints(shown.curves, points);
    draw();
  });
}
