// The Runs view: the queue and the history. It also keeps the sidebar's note on the live run.

import { guardLeaving } from "../dialogs.js";
import { byId, element, iconButton, redrawFor } from "../elements.js";
import { moment, number, shortName } from "../format.js";
import { go, href } from "../router.js";
import { manageButtons, PHASES, stepsDone, viewLink } from "../run-actions.js";
import { connectComparison } from "./runs/comparison.js";

function figure(label, className) {
  const title = element("span", { className: "hint" }, label);
  return element("p", { className: `run-figure ${className}` }, title, element("span"));
}

function about(run, place) {
  const { label, tone } = PHASES[run.phase];
  const facts = [shortName(run.model_name), run.objective.toUpperCase(), moment(run.created)];
  const link = element("a", { id: `${place}-${run.id}`, href: href("run", { run: run.id }) }, run.name);
  return [
    element(
      "div",
      { className: "run-about" },
      element("p", {}, link, element("span", { className: "badge", data: { tone } }, label)),
      element("p", { className: "hint" }, facts.filter(Boolean).join(" · ")),
    ),
    figure("Step", "run-steps"),
    figure("Loss", "run-loss"),
  ];
}

/** These change at every step, and must not redraw the buttons beside them. */
function drawFigures(run, { step, loss }) {
  for (const row of byId("view-runs").querySelectorAll(`li[data-run="${CSS.escape(run.id)}"]`)) {
    row.querySelector(".run-steps").lastChild.textContent = stepsDone(step, run.total_steps);
    const [label, value] = row.querySelector(".run-loss").children;
    const shown = run.validation_loss ?? loss;
    label.textContent = run.validation_loss === null ? "Loss" : "Validation loss";
    value.textContent = shown === null ? "–" : number(shown);
  }
}

function drawLive(run, step) {
  const percent = run && `${Math.floor((100 * step) / run.total_steps)}%`;
  byId("live").hidden = !run;
  document.title = run ? `${percent} · Tunetab` : "Tunetab";
  if (!run) return;
  byId("live").href = href("run", { run: run.id });
  byId("live-name").textContent = run.name;
  byId("live-amount").textContent = percent;
  byId("live-bar").value = step / run.total_steps;
}

export function connect(tab) {
  let runs = [];
  let compared = [];
  let mostCompared = 0;

  function queueRow(run, waiting) {
    const place = waiting.indexOf(run);
    const action = (symbol, title, command, disabled) =>
      iconButton(symbol, `${title}: ${run.name}`, () => tab.send(...command), {
        id: `queue-${symbol}-${run.id}`,
        title,
        disabled,
      });
    const { id } = run;
    const actions = place < 0 ? [] : [
      action("up", "Earlier", ["move_run", { id, by: -1 }], place === 0),
      action("down", "Later", ["move_run", { id, by: 1 }], place === waiting.length - 1),
      action("close", "Take out of the queue", ["stop_run", { id }], false),
    ];
    const buttons = element("div", { className: "manage" }, ...actions);
    return element("li", { data: { run: id } }, ...about(run, "queue"), buttons);
  }

  function historyRow(run) {
    const colour = compared.indexOf(run.id);
    const tick = element("input", {
      type: "checkbox",
      id: `compare-${run.id}`,
      ariaLabel: `Compare ${run.name}`,
      checked: colour >= 0,
      disabled: colour < 0 && (!run.step || compared.length >= mostCompared),
      data: { colour },
      onchange: () => {
        const ids = tick.checked ? [...compared, run.id] : compared.filter((id) => id !== run.id);
        go("runs", { compare: ids }, { replace: true });
      },
    });
    const open = (view, title) =>
      run.checkpoints.length &&
      viewLink(view, { run: run.id }, { className: "button quiet", title, ariaLabel: `${title} ${run.name}` });
    const buttons = [open("chat", "Chat with"), open("export", "Export"), ...manageButtons(tab, run, "history")];
    return element(
      "li",
      { data: { run: run.id } },
      tick,
      ...about(run, "history"),
      element("div", { className: "manage" }, ...buttons),
    );
  }

  const looks = (run) => [run.id, run.name, run.phase, run.can_delete, run.step > 0, run.checkpoints.length > 0];

  function drawHistory() {
    const begun = runs.filter(({ phase }) => phase !== "queued");
    byId("history").hidden = !begun.length;
    redrawFor(byId("history-list"), [begun.map(looks), compared], () => begun.map(historyRow));
    for (const run of runs) drawFigures(run, run);
  }

  tab.on("runs", (event) => {
    runs = event.runs;
    const queued = event.queue.map((id) => runs.find((run) => run.id === id));
    const waiting = queued.filter(({ phase }) => phase === "queued");
    const live = runs.find(({ phase }) => PHASES[phase].tone === "busy");
    byId("runs-empty").hidden = runs.length > 0;
    byId("queue").hidden = !waiting.length && !event.can_start_queue;
    byId("queue-start").hidden = !event.can_start_queue;
    byId("queue-pause").hidden = !["starting", "training"].includes(live?.phase);
    redrawFor(byId("queue-list"), queued.map(looks), () => queued.map((run) => queueRow(run, waiting)));
    drawHistory();
    drawLive(live, live?.step);
    // Leaving would lose a checkpoint that did not fit in storage.
    guardLeaving("checkpoint", runs.some((run) => run.unsaved));
  });

  tab.on("step", (event) => {
    const run = runs.find(({ id }) => id === event.run);
    if (!run) return;
    drawFigures(run, event);
    drawLive(run, event.step);
  });

  tab.on("comparison", (event) => {
    compared = event.runs.map(({ id }) => id);
    mostCompared = event.most;
    drawHistory();
  });

  for (const [id, command] of [["queue-start", "start_queue"], ["queue-pause", "pause_run"]]) {
    byId(id).onclick = () => {
      tab.send(command);
      byId("queue-title").focus();
    };
  }
  connectComparison(tab);
}
