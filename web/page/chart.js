// A chart of curves by step, with a legend that reads out the values under the pointer.

import "./language.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";
import { element, redrawFor } from "./elements.js";
import { count, number } from "./format.js";

const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));
const FEWEST_TO_SMOOTH = 60;
const MOST_POINTS = 2000;
const MILLISECONDS_BETWEEN_DRAWS = 200;

/** A centred moving average: a trailing one would draw a falling loss late, and too high. */
function smoothed(values) {
  const reach = Math.min(Math.ceil(values.length / 24), 200);
  const sums = [0];
  for (const value of values) sums.push(sums.at(-1) + value);
  return values.map((_, at) => {
    const span = Math.min(reach, at);
    const [start, end] = [at - span, Math.min(at + span + 1, values.length)];
    return (sums[end] - sums[start]) / (end - start);
  });
}

/** The highest point of each span, so that no spike is lost, and the last point. */
function thinned({ steps, values }) {
  const span = Math.ceil(values.length / MOST_POINTS);
  const kept = [];
  for (let start = 0; start < values.length - 1; start += span) {
    let highest = start;
    const end = Math.min(start + span, values.length - 1);
    for (let at = start + 1; at < end; at++) if (values[at] > values[highest]) highest = at;
    kept.push(highest);
  }
  kept.push(values.length - 1);
  return [kept.map((at) => steps[at]), kept.map((at) => values[at])];
}

export class Chart {
  #box;
  #canvas = element("div", { className: "chart-canvas", role: "img" });
  #legend = element("ul", { className: "chart-legend", ariaHidden: "true" });
  #plot;
  #structure;
  #shown = { title: "", lines: [], lastStep: 1 };
  #timer = 0;

  constructor(box) {
    this.#box = box;
    box.classList.add("chart");
    box.append(this.#legend, this.#canvas);
    new ResizeObserver(() => this.#draw()).observe(this.#canvas);
    addEventListener("theme", () => this.#draw());
  }

  /** `lines` are { label, colour (0 to 5), steps, values, dots, smooth }. They may grow later. */
  show(title, lines, lastStep) {
    this.#shown = { title, lines: lines.filter(({ steps }) => steps?.length), lastStep };
    const told = this.#shown.lines.map(
      ({ label, steps, values }) =>
        `${label} from ${number(values[0])} at step ${steps[0]} to ${number(values.at(-1))} at step ${steps.at(-1)}`,
    );
    this.#canvas.ariaLabel = `${title}: ${told.join("; ") || "no steps yet"}`;
    // A fast GPU makes many steps a second, and a software one needs the CPU.
    this.#timer ||= setTimeout(() => {
      this.#timer = 0;
      requestAnimationFrame(() => this.#draw());
    }, MILLISECONDS_BETWEEN_DRAWS);
  }

  /** A canvas cannot read variables. */
  #colour(variable, percent = 100) {
    this.#box.style.caretColor = `color-mix(in srgb, var(${variable}) ${percent}%, transparent)`;
    return getComputedStyle(this.#box).caretColor;
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    if (!width) return;
    const { lines } = this.#shown;
    const drawn = lines.flatMap((line) =>
      line.smooth && line.values.length > FEWEST_TO_SMOOTH
        ? [{ ...line, faint: true }, { ...line, values: smoothed(line.values) }]
        : [{ ...line, dots: line.dots || line.values.length === 1 }],
    );
    const structure = JSON.stringify(drawn.map(({ colour, faint, dots }) => [colour, faint, dots]));
    if (structure !== this.#structure) {
      this.#structure = structure;
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(drawn), [[], ...drawn.map(() => [])], this.#canvas);
    }
    const names = lines.map(({ label, colour }) => [label, colour]);
    redrawFor(this.#legend, names, () => [
      ...names.map(([label, colour]) =>
        element("li", { data: { colour } }, element("span", {}, label), element("strong")),
      ),
      element("li", { className: "chart-step" }),
    ]);
    this.#plot.setSize({ width, height });
    this.#plot.setData(drawn.length ? uPlot.join(drawn.map(thinned)) : [[]]);
    this.#read();
  }

  /** The newest values, or those at the pointer. */
  #read() {
    const { cursor, data } = this.#plot ?? {};
    const step = cursor?.idx == null ? undefined : data[0][cursor.idx];
    this.#shown.lines.forEach(({ steps, values }, index) => {
      const at = steps.findLastIndex((each) => each <= (step ?? Infinity));
      const reading = this.#legend.children[index]?.querySelector("strong");
      if (reading) reading.textContent = at < 0 ? "–" : number(values[at]);
    });
    const last = this.#legend.lastChild;
    if (last) last.textContent = step === undefined ? "" : `at step ${count(step)}`;
  }

  #options(drawn) {
    const axis = {
      stroke: () => this.#colour("--muted"),
      font: `11px ${getComputedStyle(this.#box).fontFamily}`,
      ticks: { show: false },
      grid: { stroke: () => this.#colour("--line"), width: 1 },
    };
    const series = drawn.map(({ colour, faint, dots }) => {
      const stroke = () => this.#colour(`--series-${colour}`, faint ? 25 : 100);
      const points = { show: Boolean(dots), size: 6, fill: stroke };
      return { stroke, points, width: faint ? 1 : 2, spanGaps: true };
    });
    const yRange = (_plot, lowest, highest) =>
      uPlot.rangeNum(Math.min(lowest ?? 0, 0), Math.max(highest ?? 1, 0), 0.08, true);
    return {
      width: 0,
      height: 0,
      padding: [8, 20, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: { x: { time: false, range: () => [0, this.#shown.lastStep || 1] }, y: { range: yRange } },
      axes: [
        { ...axis, size: 24, incrs: WHOLE_STEPS, grid: { show: false } },
        { ...axis, size: (_plot, labels) => 14 + 6.5 * Math.max(2, ...(labels ?? []).map((x) => x.length)), space: 30, values: (_plot, ticks) => ticks.map((x) => number(x, { trim: true })) },
      ],
      series: [{}, ...series],
      hooks: { setCursor: [() => this.#read()] },
    };
  }
}

/** The title of a curve of tunetab/tab/curves.py. */
export function curveTitle(name) {
  const known = { loss: "Loss", gradient_norm: "Gradient norm", lr: "Learning rate" };
  const own = name.replace(/^validation\//, "");
  const metric = own.replace(/^metric\//, "").replaceAll("_", " ");
  const title = known[own] ?? metric.charAt(0).toUpperCase() + metric.slice(1);
  return own === name ? title : `Validation ${title.toLowerCase()}`;
}

/** Adds a "points" event to a run's curves, unless they have it already. */
export function addPoints(curves, { step, values }) {
  for (const [name, value] of Object.entries(values)) {
    const curve = (curves[name] ??= { steps: [], values: [] });
    if (curve.steps.at(-1) >= step) continue;
    curve.steps.push(step);
    curve.values.push(value);
  }
}
