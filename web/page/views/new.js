// The New run view, and the card that starts the run.

import { guardLeaving } from "../dialogs.js";
import { byId, drawTerms, showText } from "../elements.js";
import { count, duration, gpuMemory, plural, shortName } from "../format.js";
import { connectData } from "./new/data.js";
import { connectJobFile } from "./new/job-file.js";
import { connectModels } from "./new/models.js";
import { connectObjective } from "./new/objective.js";
import { connectSettings } from "./new/settings.js";
import { connectUploads } from "./new/uploads.js";

const NONE = "–";

function connectSummary(tab) {
  const facts = {};

  function draw(changes) {
    const { model, objective, size, memory } = Object.assign(facts, changes);
    const teacher = objective === "distill" ? ", and the teacher" : "";
    drawTerms(byId("plan-facts"), {
      Model: model ?? NONE,
      Objective: document.querySelector(`[name="objective"][value="${objective}"]`)?.dataset.title,
      Examples: size ? count(size.examples) : NONE,
      "Held out for checking": size?.held_out ? count(size.held_out) : null,
      Length: size ? `${plural(size.steps, "step")}, ${passes(size.epochs)}` : NONE,
      "GPU memory": memory?.size ? gpuMemory(memory.size) + teacher : memory ? "Cannot train" : NONE,
      Time: size?.seconds ? `About ${duration(size.seconds)}` : NONE,
    });
  }

  const passes = (epochs) => `${+epochs.toPrecision(2)} ${epochs === 1 ? "epoch" : "epochs"}`;

  tab.on("models", ({ selected }) => draw({ model: shortName(selected) }));

  tab.on("settings", ({ objective, name, default_name, software, short }) => {
    draw({ objective });
    if (document.activeElement !== byId("new-name")) byId("new-name").value = name;
    byId("new-name").placeholder = default_name;
    byId("software").hidden = !software;
    byId("software-short").hidden = !short;
    byId("preset-short").hidden = short;
  });

  tab.on("plan", ({ size, memory, warnings, obstacle, waiting_for, launching, queues, unsaved }) => {
    guardLeaving("draft", unsaved);
    draw({ size, memory });
    showText(byId("plan-warnings"), [memory?.problem, ...warnings].filter(Boolean).join("\n"));
    byId("train").disabled = Boolean(obstacle);
    byId("train").textContent = launching ? "Starting when ready…" : queues ? "Add to queue" : "Train";
    const queued = queues ? "The GPU is busy, so this run will wait its turn." : "";
    byId("plan").textContent = obstacle ?? waiting_for ?? queued;
    const time = size?.seconds ? `, about ${duration(size.seconds)}` : "";
    showText(byId("plan-brief"), size && !byId("plan").textContent ? plural(size.steps, "step") + time : null);
    byId("plan-amount").hidden = Boolean(obstacle) || !waiting_for;
  });

  // The bar itself may have scrolled out of view.
  tab.on("progress", ({ area, done, total }) => {
    if (!["model", "data"].includes(area)) return;
    byId("plan-amount").textContent = total ? `${Math.floor((100 * done) / total)}%` : "";
  });

  byId("new-name").onchange = ({ target }) => tab.send("name_run", { name: target.value });
  byId("preset-full").onclick = () => tab.send("use_preset", { short: false });
  byId("preset-short").onclick = () => tab.send("use_preset", { short: true });
  byId("train").onclick = ({ detail }) => {
    // A double click must not queue the run twice.
    if (detail > 1) return;
    // Only a page may ask, not a worker. Training goes on whatever the answer is.
    navigator.storage.persist();
    tab.send("train");
  };
}

// The draft outlasts a reload, and goes with the tab. Sites under one origin each have their own.
function connectKeptDraft(tab) {
  const key = `tunetab-draft:${new URL("../../..", import.meta.url).pathname}`;
  const unlessBlocked = (use) => {
    try {
      return use(sessionStorage);
    } catch {
      return null;
    }
  };
  tab.on("form", () => {
    const text = unlessBlocked((storage) => storage.getItem(key));
    if (text) tab.send("restore_draft", { text });
  });
  tab.on("keep_draft", ({ text }) =>
    unlessBlocked((storage) => (text ? storage.setItem(key, text) : storage.removeItem(key))),
  );
}

export function connect(tab) {
  for (const connectPart of [
    connectModels,
    connectUploads,
    connectData,
    connectSettings,
    connectObjective,
    connectJobFile,
    connectSummary,
    connectKeptDraft,
  ]) {
    connectPart(tab);
  }
}
