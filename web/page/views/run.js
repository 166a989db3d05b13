// The shown run: its figures, its chart and what can be done with it.

import { LossChart } from "../chart.js";
import { byId, showText } from "../elements.js";
import { count, duration, rate, shortName } from "../format.js";

export const PHASES = {
  starting: { label: "Starting", tone: "busy" },
  training: { label: "Training", tone: "busy" },
  stopping: { label: "Stopping", tone: "busy" },
  elsewhere: { label: "Training in another tab", tone: "busy" },
  interrupted: { label: "Interrupted", tone: "warning" },
  stopped: { label: "Stopped", tone: "" },
  finished: { label: "Finished", tone: "good" },
};

const NONE = "–";

function savedText({ adapter_step, unsaved }) {
  if (unsaved) return `Step ${count(adapter_step)} is only in memory`;
  return adapter_step ? `Saved at step ${count(adapter_step)}` : "";
}

export function connect(tab) {
  const chart = new LossChart(byId("chart"));
  let totalSteps = 0;

  function drawStep(step, loss) {
    byId("run-step").textContent = `${count(step)} / ${count(totalSteps)}`;
    byId("run-loss").textContent = loss?.toFixed(3) ?? NONE;
  }

  function drawPace(speed, seconds) {
    byId("run-speed").textContent = speed ? rate(speed) : NONE;
    byId("run-left").textContent = seconds ? duration(seconds) : NONE;
  }

  function drawActions(run) {
    const hadFocus = byId("run-actions").contains(document.activeElement) && document.activeElement;
    byId("stop").hidden = !["starting", "training", "stopping"].includes(run.phase);
    byId("stop").disabled = run.phase === "stopping";
    byId("resume").hidden = !["interrupted", "stopped"].includes(run.phase);
    byId("resume").disabled = !run.can_resume;
    byId("run-saved").textContent = savedText(run);
    if (hadFocus.hidden || hadFocus.disabled) byId("run-name").focus({ preventScroll: true });
  }

  tab.on("run", ({ run }) => {
    byId("run-empty").hidden = Boolean(run);
    byId("run-body").hidden = byId("run-actions").hidden = !run;
    byId("run-name").textContent = run?.data_name ?? "Training";
    showText(byId("run-caption"), run && `${shortName(run.model_name)} · ${run.settings}`);
    showText(byId("run-status"), run && PHASES[run.phase].label);
    if (run?.phase !== "training") document.title = "Tunetab";
    if (!run) return;

    byId("run-status").dataset.run = run.id;
    totalSteps = run.total_steps;
    byId("run-status").dataset.tone = PHASES[run.phase].tone;
    drawStep(run.losses.length, run.losses.at(-1));
    if (run.phase !== "training") drawPace(run.tokens_per_second);
    drawActions(run);
    chart.show(run.losses, totalSteps);
  });

  tab.on("step", ({ step, loss, tokens_per_second, seconds_left }) => {
    drawStep(step, loss);
    drawPace(tokens_per_second, seconds_left);
    chart.add(loss);
    document.title = `${Math.floor((100 * step) / totalSteps)}% · Tunetab`;
  });

  byId("stop").onclick = () => tab.send("stop");
  byId("resume").onclick = () => tab.send("resume");
}
