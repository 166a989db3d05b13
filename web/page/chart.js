// The loss of each step, over the whole length of the run.

import "./language.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";
import { element } from "./elements.js";
import { count } from "./format.js";

const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));
const MOST_DOTS = 60;

export class LossChart {
  #box;
  #plot;
  #losses = [];
  #totalSteps = 1;
  #frame = 0;

  constructor(box) {
    this.#box = box;
    const style = getComputedStyle(box);
    const reading = element("span", { className: "chart-reading" });
    const axis = {
      stroke: () => style.color,
      font: `12px ${style.fontFamily}`,
      ticks: { show: false },
      grid: { stroke: () => style.borderTopColor, width: 1 },
    };
    const accent = () => style.caretColor;
    const showDots = () => this.#totalSteps <= MOST_DOTS || this.#losses.length === 1;
    const showReading = ({ cursor: { idx }, data: [steps, losses] }) => {
      reading.textContent =
        losses[idx] === undefined ? "" : `Step ${count(steps[idx])}: ${losses[idx].toFixed(3)}`;
    };
    const options = {
      width: 0,
      height: 0,
      padding: [10, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false } },
      scales: {
        x: { time: false, range: () => [0, this.#totalSteps] },
        y: { range: (_plot, _lowest, highest) => [0, (highest || 1) * 1.1] },
      },
      axes: [
        { ...axis, size: 26, incrs: WHOLE_STEPS, grid: { show: false } },
        { ...axis, size: 36, space: 36 },
      ],
      series: [
        {},
        {
          stroke: accent,
          width: 1.75,
          points: { show: showDots, size: 5, fill: accent },
        },
      ],
      hooks: { setCursor: [showReading] },
    };
    this.#plot = new uPlot(options, [[], []], box);
    box.append(reading);

    new ResizeObserver(() => this.#drawSoon()).observe(box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#drawSoon());
  }

  show(losses, totalSteps) {
    this.#losses = losses;
    this.#totalSteps = totalSteps;
    this.#drawSoon();
  }

  add(loss) {
    this.#losses.push(loss);
    this.#drawSoon();
  }

  // A fast GPU finishes several steps in a frame, and a hidden tab has no frames at all.
  #drawSoon() {
    const losses = this.#losses;
    this.#box.ariaLabel = losses.length
      ? `Loss by step: from ${losses[0].toFixed(3)} at step 1 ` +
        `to ${losses.at(-1).toFixed(3)} at step ${losses.length}`
      : "Loss by step: no steps yet";
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (!this.#box.clientWidth) return;
      this.#plot.setSize({ width: this.#box.clientWidth, height: this.#box.clientHeight });
      this.#plot.setData([this.#losses.map((_, index) => index + 1), [...this.#losses]]);
    });
  }
}
