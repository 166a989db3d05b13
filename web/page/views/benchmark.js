// Measuring this GPU, and the report of tunetab/benchmark/run.py.

import { byId, element, showText } from "../elements.js";
import { count, FORMATS, gpuMemory, rate, shortName } from "../format.js";

const SAMPLERS = {
  greedy: "Greedy",
  default: "Default sampling",
  dry: "DRY penalty",
  json: "JSON schema",
  adapter: "With an adapter",
};

const milliseconds = (seconds) => (1000 * seconds).toFixed(2);

function table(caption, headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((text) => element(tag, {}, text)));
  return element(
    "table",
    {},
    element("caption", {}, caption),
    element("thead", {}, row("th", headings)),
    element("tbody", {}, ...rows.map((cells) => row("td", cells))),
  );
}

function profile(pass, kernels) {
  const total = kernels.reduce((sum, { seconds }) => sum + seconds, 0);
  const rows = kernels.map(({ kernel, dispatches, seconds }) => [
    kernel,
    count(dispatches),
    milliseconds(seconds),
    `${((100 * seconds) / (total || 1)).toFixed(1)}%`,
  ]);
  const caption = `Kernels of one ${pass}: ${milliseconds(total)} ms`;
  return table(caption, ["Kernel", "Calls", "ms", "Share"], rows);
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
    tables: [table("Tokens/s by sampler", ["Sampler", "Prefill", "Decode", "First token, ms"], rows)],
    passes: kernels,
  };
}

function drawReport(report, format) {
  const { work, figures, tables, passes } = report.training
    ? describeTraining(report.training)
    : describeGeneration(report.generation);
  const { name, software, features } = report.adapter;
  const weights = format === "stored" ? "random weights" : `random ${FORMATS[format]} weights`;
  showText(byId("result-caption"), `${shortName(report.model)} with ${weights} · ${work}`);
  byId("result-figures").replaceChildren(
    ...Object.entries(figures).map(([label, value]) =>
      element("div", {}, element("dt", {}, label), element("dd", {}, value)),
    ),
  );
  byId("result-adapter").textContent =
    `Adapter: ${name}${software ? " (software)" : ""}` +
    (features.length ? `, with ${features.join(", ")}.` : ".");
  const profiles = Object.entries(passes).map(([pass, kernels]) => profile(pass, kernels));
  byId("result-tables").replaceChildren(...tables, ...profiles);
  byId("result-no-profile").hidden = profiles.length > 0;
  byId("result-json").textContent = JSON.stringify(report, null, 2);
}

export function connectBenchmark(tab) {
  const form = byId("benchmark-form");

  form.onsubmit = (event) => {
    event.preventDefault();
    const { model, task, format } = Object.fromEntries(new FormData(form));
    tab.send("run_benchmark", { model, task, format: format || null });
  };

  byId("result-copy").onclick = async () => {
    try {
      await navigator.clipboard.writeText(byId("result-json").textContent);
      showText(byId("result-copied"), "Copied.");
    } catch {
      byId("result-details").open = true;
      showText(byId("result-copied"), "The browser refused. Copy it from below.");
    }
  };

  tab.on("device", ({ software }) => {
    byId("benchmark-software").hidden = !software;
  });

  tab.on("benchmark", ({ models, suggested, obstacle, can_run, report, format }) => {
    const chosen = form.elements.model.value || suggested;
    form.elements.model.replaceChildren(
      ...models.map((name) => new Option(shortName(name), name, false, name === chosen)),
    );
    byId("benchmark-run").disabled = !can_run;
    showText(byId("benchmark-obstacle"), obstacle);
    showText(byId("result-copied"), null);
    byId("result-empty").hidden = Boolean(report);
    byId("result-body").hidden = !report;
    if (report) drawReport(report, format);
    else showText(byId("result-caption"), null);
  });
}
