// The answers to the sample prompts: before training, beside those of a later step.

import { byId, element, redrawFor, showText } from "../../elements.js";
import { count } from "../../format.js";

function answer(label, kind, { text, finished = true }) {
  return element(
    "div",
    { className: "sample-answer", data: { kind } },
    element("p", { className: "sample-label" }, label),
    element("p", { className: "sample-text" }, finished ? text || "(nothing)" : `${text}…`),
  );
}

const labelOf = ({ step }) => (step ? `Step ${count(step)}` : "Before training");

function rows(first, later) {
  return first.answers.map(({ prompt, expected }, index) =>
    element(
      "article",
      {},
      element("h3", {}, prompt),
      element(
        "div",
        { className: "sample-answers" },
        answer(labelOf(first), "before", first.answers[index]),
        later
          ? answer(labelOf(later), "after", later.answers[index])
          : answer("After training", "awaited", { text: "Not yet." }),
        expected !== null && answer("Your data says", "expected", { text: expected }),
      ),
    ),
  );
}

export function connectSamples(tab) {
  const menu = byId("samples-step");
  let shown = { samples: [] };
  let chosen = null; // a step; null follows the newest

  function draw() {
    const [first, ...rest] = shown.samples;
    const later = rest.find(({ step }) => step === chosen) ?? rest.at(-1);
    const steps = rest.map(({ step }) => step);
    redrawFor(menu, steps, () => rest.map((each) => new Option(labelOf(each), each.step)));
    menu.value = later?.step;
    byId("samples-choice").hidden = rest.length < 2;
    redrawFor(byId("samples-list"), [first, later], () => (first ? rows(first, later) : []));
    const none = shown.expected
      ? "The model answers a few prompts before it trains, and again along the way."
      : "This run has no sample prompts. A new run gets some from 20 examples on, or from Sample prompts under All settings.";
    showText(byId("samples-none"), first ? null : none);
  }

  tab.on("samples", (event) => {
    if (event.run !== shown.run) chosen = null;
    shown = event;
    draw();
  });
  menu.onchange = () => {
    chosen = menu.selectedIndex === menu.length - 1 ? null : Number(menu.value);
    draw();
  };
}
