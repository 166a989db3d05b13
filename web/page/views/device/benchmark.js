// Measuring this GPU, and the report of tunetab/benchmark/run.py.

import { copyText } from "../../dialogs.js";
import { byId, drawTerms, redrawFor, showText, table } from "../../elements.js";
import { count, FORMATS, gpuMemory, rate, shortName } from "../../format.js";

const FIGURES = { numbers: [1, 2, 3] };
const SAMPLERS = {
  greedy: "Greedy",
  default: "Default sampling",
  dry: "DRY penalty",
  json: "JSON schema",
  adapter: "With an adapter",
};

const milliseconds = (seconds) => (1000 * seconds).toFixed(2);

function profile(pass, kernels) {
  const total = kernels.reduce((sum, { seconds }) => sum + seconds, 0);
  const rows = kernels.map(({ kernel, dispatches, seconds }) => [
    kernel,
    count(dispatches),
    milliseconds(seconds),
    `${((100 * seconds) / (total || 1)).toFixed(1)}%`,
  ]);
  const caption = `Kernels of one ${pass}: ${milliseconds(total)} ms`;
  return table(caption, ["Kernel", "Calls", "ms", "Share"], rows, FIGURES);
}

function describeTraining({ workload, tokens_per_second, gpu_bytes, setup_seconds, kernels }) {
  return {
    work: `training at rank ${workload.rank}, ${workload.batch_size} × ${workload.length} tokens a step`,
    figures: {
      "Tokens/s": rate(tokens_per_second),
      "GPU memory": gpuMemory(gpu_bytes),
      "Set-up": `${setup_seconds.toFixed(1)} s`,
    },
    tables: [],
    passes: kernels.length ? { "micro-batch": kernels } : {},
  };
}

function describeGeneration({ workload, variants, gpu_bytes, kernels }) {
  const rows = Object.entries(variants).map(([name, speeds]) => [
    SAMPLERS[name],
    rate(speeds.prefill_tokens_per_second.mean),
    rate(speeds.decode_tokens_per_second.mean),
    rate(speeds.first_token_ms.mean),
  ]);
  const [, prefill, decode] = rows[0];
  return {
    work: `generating ${workload.decode_length} tokens after ${workload.prompt_length}`,
    figures: {
      "Decode tokens/s": decode,
      "Prefill tokens/s": prefill,
      "GPU memory": gpuMemory(gpu_bytes),
    },
    tables: [table("Tokens/s by sampler", ["Sampler", "Prefill", "Decode", "First token, ms"], rows, FIGURES)],
    passes: kernels,
  };
}

function describeDiffusion({ workload, canvas_length, step_ms, prefill_tokens_per_second, gpu_bytes, kernels }) {
  return {
    work: `denoising ${canvas_length} tokens after ${workload.prompt_length}`,
    figures: {
      "A step, ms": rate(step_ms.mean),
      "Prefill tokens/s": rate(prefill_tokens_per_second.mean),
      "GPU memory": gpuMemory(gpu_bytes),
    },
    tables: [],
    passes: kernels.length ? { step: kernels } : {},
  };
}

function describe({ training, generation, diffusion }) {
  if (training) return describeTraining(training);
  return generation ? describeGeneration(generation) : describeDiffusion(diffusion);
}

function drawReport(report, format) {
  const { work, figures, tables, passes } = describe(report);
  const weights = format === "stored" ? "random weights" : `random ${FORMATS[format]} weights`;
  byId("benchmark-caption").textContent = `${shortName(report.model)} with ${weights}, ${work}`;
  drawTerms(byId("benchmark-figures"), figures);
  const profiles = Object.entries(passes).map(([pass, kernels]) => profile(pass, kernels));
  byId("benchmark-tables").replaceChildren(...tables);
  byId("benchmark-tables").hidden = !tables.length;
  byId("benchmark-profiles").replaceChildren(...profiles);
  byId("benchmark-kernels").hidden = !profiles.length;
  byId("benchmark-no-profile").hidden = profiles.length > 0;
  byId("benchmark-json").textContent = JSON.stringify(report, null, 2);
}

export function connectBenchmark(tab) {
  const form = byId("benchmark-form");

  form.onsubmit = (event) => {
    event.preventDefault();
    const { model, task, format } = Object.fromEntries(new FormData(form));
    tab.send("run_benchmark", { model, task, format: format || null });
  };

  byId("benchmark-copy").onclick = async () => {
    if (!(await copyText(byId("benchmark-json").textContent))) byId("benchmark-details").open = true;
  };

  tab.on("device", ({ software }) => {
    byId("benchmark-software").hidden = !software;
  });

  tab.on("benchmark", ({ models, suggested, obstacle, can_run, report, format }) => {
    const chosen = form.elements.model.value || suggested;
    redrawFor(form.elements.model, models, () =>
      models.map((name) => new Option(shortName(name), name, false, name === chosen)),
    );
    byId("benchmark-run").disabled = !can_run;
    showText(byId("benchmark-obstacle"), obstacle);
    byId("benchmark-result").hidden = !report;
    if (report) drawReport(report, format);
  });
}
