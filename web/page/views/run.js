// The Run view: a run's figures, and what can be done with it.

import { byId, redrawFor, showText } from "../elements.js";
import { count, duration, gpuMemory, moment, number, rate, shortName } from "../format.js";
import { href } from "../router.js";
import { manageButtons, PHASES, stepsDone } from "../run-actions.js";
import { connectCharts } from "./run/charts.js";
import { connectDetails } from "./run/details.js";
import { connectSamples } from "./run/samples.js";

const NONE = "–";

function put(id, value, format) {
  byId(id).textContent = value == null ? NONE : format(value);
}

function savedText({ checkpoints, unsaved }) {
  if (!checkpoints.length) return "";
  const step = count(checkpoints.at(-1));
  return unsaved ? `Step ${step} is only in memory` : `Saved at step ${step}`;
}

function drawActions(tab, run) {
  const { phase } = run ?? {};
  const here = PHASES[phase]?.here;
  const usable = run?.checkpoints.length && !here;
  const shown = {
    pause: here,
    stop: here || phase === "queued",
    resume: run?.can_resume && !run.code_to_allow,
    export: run?.checkpoints.length,
    chat: usable,
  };
  for (const [name, show] of Object.entries(shown)) byId(`run-${name}`).hidden = !show;
  byId("run-stop-label").textContent = phase === "queued" ? "Take out of the queue" : "Stop and keep";
  byId("run-pause").disabled = byId("run-stop").disabled = ["pausing", "stopping"].includes(phase);
  const done = ["finished", "stopped", "imported"].includes(phase) && usable;
  byId("run-chat").classList.toggle("primary", Boolean(done));
  byId("run-resume").classList.toggle("primary", !done);
  const state = run && [run.id, run.name, run.can_delete, phase === "imported"];
  redrawFor(byId("run-manage"), state, () => (run ? manageButtons(tab, run, "run") : []));
}

export function connect(tab) {
  let run = null;
  let pace = null; // the newest "step" event
  let activity = null;
  let canStartQueue = false;

  function drawFigures() {
    const live = PHASES[run.phase].here && pace?.run === run.id && pace.step >= run.step ? pace : null;
    const { step, loss, tokens_per_second, gpu_bytes } = live ?? run;
    byId("run-step").textContent = stepsDone(step, run.total_steps);
    byId("run-bar").value = step / (run.total_steps || 1);
    put("run-loss", loss, number);
    put("run-validation", run.validation_loss, number);
    put("run-speed", tokens_per_second, rate);
    put("run-memory", gpu_bytes, gpuMemory);
    byId("run-time-label").textContent = PHASES[run.phase].here ? "Time left" : "Time taken";
    put("run-time", PHASES[run.phase].here ? live?.seconds_left : run.seconds || null, duration);
    byId("run-activity").textContent = describeActivity(live);
    byId("run-start").hidden = run.phase !== "queued" || !canStartQueue;
  }

  function describeActivity(live) {
    if (["pausing", "stopping"].includes(run.phase)) return "Finishing this step, and saving it";
    if (run.phase === "training") {
      return activity?.run === run.id && activity.text ? activity.text : live ? "" : "Running the first step";
    }
    const early = run.phase === "finished" && run.step < run.total_steps;
    return early ? "Stopped early, since the validation loss no longer fell" : (run.waiting_for ?? "");
  }

  tab.on("run", (event) => {
    run = event.run;
    byId("run-missing").hidden = !event.missing;
    byId("run-empty").hidden = Boolean(run) || event.missing;
    byId("run-body").hidden = !run;
    byId("run-title").textContent = run?.name ?? "Run";
    const about = run && [shortName(run.model_name), run.data_name, moment(run.created)];
    byId("run-lead").textContent = about?.filter(Boolean).join(" · ") ?? "";
    drawActions(tab, run);
    if (!run) return (byId("run-start").hidden = true);

    const { label, tone, here } = PHASES[run.phase];
    if (!here && pace?.run === run.id) pace = null;
    showText(byId("run-status"), label);
    Object.assign(byId("run-status").dataset, { tone, run: run.id });
    byId("run-saved").textContent = savedText(run);
    byId("run-bar").hidden = ["starting", "imported"].includes(run.phase);
    byId("run-figures").hidden = byId("run-charts").hidden = run.phase === "imported";
    // The wait belongs to the run that is starting, which need not be the one that is shown.
    byId("run-feedback").classList.toggle("elsewhere", !here);
    byId("run-error").hidden = !run.error;
    showText(byId("run-error-text"), run.error);
    showText(byId("run-warnings"), run.warnings.join("\n"));
    byId("run-consent").hidden = !(run.can_resume && run.code_to_allow);
    byId("run-code").textContent = run.code_to_allow ?? "";
    byId("run-clone").href = href("new", { clone: run.id });
    for (const view of ["chat", "export"]) byId(`run-${view}`).href = href(view, { run: run.id });
    drawFigures();
  });

  tab.on("step", (event) => {
    [pace, activity] = [event, null];
    if (run) drawFigures();
  });
  tab.on("activity", (event) => {
    activity = event;
    if (run) drawFigures();
  });
  tab.on("runs", ({ can_start_queue }) => {
    canStartQueue = can_start_queue;
    if (run) drawFigures();
  });

  byId("run-pause").onclick = () => tab.send("pause_run");
  byId("run-stop").onclick = () => tab.send("stop_run", { id: run.id });
  byId("run-resume").onclick = () => tab.send("resume_run", { id: run.id });
  byId("run-allow").onclick = () => tab.send("resume_run", { id: run.id, allow_code: true });
  byId("run-start").onclick = () => tab.send("start_queue");
  byId("run-job").onclick = () => tab.send("download_run_job", { id: run.id });
  for (const connectPart of [connectCharts, connectSamples, connectDetails]) connectPart(tab);
}
