// The Device view: this tab's GPU, and the cards of the server's machine.

import { byId, drawTerms, element, redrawFor, showText, table } from "../elements.js";
import { count, gpuMemory, shortName } from "../format.js";
import { connectBenchmark } from "./device/benchmark.js";
import { connectStorage } from "./device/storage.js";

const LIMITS = {
  max_buffer_size: "Largest buffer",
  max_storage_buffer_binding_size: "Largest binding",
  max_compute_workgroup_storage_size: "Workgroup memory",
};

const binary = (bytes) => (bytes < 2 ** 20 ? `${count(bytes / 1024)} KiB` : `${count(bytes / 2 ** 20)} MiB`);

function drawAdapter({ features, limits, subgroup_size, half_matrices }, defaults) {
  const names = [
    ...features.map((name) => (name === "subgroups" && subgroup_size ? `subgroups of ${subgroup_size} or more` : name)),
    half_matrices && "f16 training",
  ].filter(Boolean);
  const listed = names.length ? names : ["No optional feature, and none is needed"];
  redrawFor(byId("gpu-features"), listed, () => listed.map((name) => element("li", {}, name)));
  const rows = Object.entries(LIMITS).map(([key, name]) => [name, binary(limits[key]), binary(defaults[key])]);
  const options = { numbers: [1, 2], hideCaption: true };
  redrawFor(byId("gpu-limits"), rows, () => [table("Limits", ["Limit", "Here", "On every GPU"], rows, options)]);
}

function drawFacts({ adapter, default_limits, allocated, loaded_model, busy, can_free }) {
  showText(byId("gpu-name"), adapter?.name ?? "None. The top of the page says how to get WebGPU.");
  showText(byId("gpu-kind"), adapter && (adapter.software ? "Software" : "Hardware"));
  byId("gpu-body").hidden = !adapter;
  if (!adapter) return;
  byId("gpu-kind").dataset.tone = adapter.software ? "warning" : "good";
  byId("gpu-software").hidden = !adapter.software;
  drawTerms(byId("gpu-figures"), { "Memory that Tunetab holds": gpuMemory(allocated) });
  byId("gpu-free").disabled = !can_free;
  const resting = loaded_model ? `${shortName(loaded_model)} stays loaded for its next use.` : "No model is loaded.";
  showText(byId("gpu-use"), busy ?? resting);
  drawAdapter(adapter, default_limits);
}

function drawCard({ name, driverVersion, temperature, utilization, memory, power, clocks }) {
  const known = (value, text) => (value === null ? null : text(value));
  const mebibytes = (value) => gpuMemory(value * 2 ** 20);
  const facts = element("dl", { className: "facts" });
  drawTerms(facts, {
    Memory: known(memory.total, (total) => `${mebibytes(memory.used)} of ${mebibytes(total)}`),
    Load: known(utilization.gpu, (load) => `${load}%`),
    Temperature: known(temperature, (degrees) => `${degrees} °C`),
    Power: known(power.draw, (draw) => `${count(draw)} W${power.limit ? ` of ${count(power.limit)} W` : ""}`),
    Clock: known(clocks.graphics, (clock) => `${count(clock)} MHz`),
    Driver: driverVersion,
  });
  return element("div", {}, element("h3", {}, name), facts);
}

function drawServerGpus({ status }) {
  byId("server-gpus").hidden = !status;
  if (!status) return;
  byId("server-gpus-list").replaceChildren(...status.gpus.map(drawCard));
  byId("server-gpus-list").hidden = !status.gpus.length;
  byId("server-gpus-note").textContent = status.gpus.length
    ? "From NVIDIA’s driver, for all programs together. This tab uses them only if the browser runs on that machine."
    : `${status.error ?? "No NVIDIA card was found."} Only NVIDIA cards report figures.`;
}

export function connect(tab) {
  tab.on("device_facts", drawFacts);
  tab.on("server_gpus", drawServerGpus);
  byId("gpu-free").onclick = () => {
    tab.send("free_gpu_memory");
    byId("gpu-title").focus();
  };
  connectStorage(tab);
  connectBenchmark(tab);
}
