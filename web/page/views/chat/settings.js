// The settings of the open conversation.

import { byId, element, redrawFor, showText } from "../../elements.js";

const SWITCHES = ["compare", "thinking", "probabilities"];
const TEXTS = ["system_prompt", "constraint", "json_schema", "grammar"];

function samplerField({ key, title, hint, default: placeholder }) {
  const id = `chat-${key}`;
  const input = element("input", { id, placeholder, spellcheck: false, data: { sampler: key } });
  input.setAttribute("aria-describedby", `${id}-problem ${id}-hint`);
  return element(
    "div",
    { className: "field" },
    element("label", { htmlFor: id }, title),
    input,
    element("p", { id: `${id}-problem`, className: "problem", hidden: true }),
    element("p", { id: `${id}-hint`, className: "hint" }, hint),
  );
}

function describeThinking({ can_think, settings, diffusion }) {
  if (can_think === false) return "This model’s chat template has no such switch.";
  if (settings.constraint !== "none" && !diffusion) return "Off while the answer has a fixed format.";
  return "";
}

export function connectSettings(tab) {
  const form = byId("chat-settings");
  const fields = form.elements;
  const samplerInputs = () => [...form.querySelectorAll("[data-sampler]")];
  let filledFor;

  function showStrength() {
    byId("chat-strength-value").textContent = fields.strength.valueAsNumber.toFixed(2);
  }

  function fill(settings) {
    for (const name of SWITCHES) fields[name].checked = settings[name];
    for (const name of [...TEXTS, "strength"]) fields[name].value = settings[name];
    for (const input of samplerInputs()) input.value = settings.samplers[input.dataset.sampler] ?? "";
    showStrength();
  }

  function send() {
    const typed = samplerInputs().map(({ dataset, value }) => [dataset.sampler, value]);
    const settings = Object.fromEntries([
      ...SWITCHES.map((name) => [name, fields[name].checked]),
      ...TEXTS.map((name) => [name, fields[name].value]),
      ["strength", fields.strength.valueAsNumber],
      ["samplers", Object.fromEntries(typed.filter(([, value]) => value))],
    ]);
    tab.send("change_chat_settings", { settings });
  }

  form.onchange = send;
  form.onsubmit = (event) => event.preventDefault();
  fields.strength.oninput = showStrength;

  tab.on("chat_setup", (setup) => {
    const { id, subject, settings, samplers, problems, diffusion, trained_system_prompt } = setup;
    for (const [box, common] of [["chat-common", true], ["chat-rare", false]]) {
      const own = samplers.filter((sampler) => sampler.common === common);
      redrawFor(byId(box), own, () => own.map(samplerField));
    }
    // Otherwise the form is ahead of Python, and filling it would undo what is being typed.
    if (filledFor !== `${id} ${diffusion}`) fill(settings);
    filledFor = `${id} ${diffusion}`;

    byId("chat-adapter-settings").hidden = !subject.run;
    for (const part of form.querySelectorAll('[data-needs="logits"]')) part.hidden = diffusion;
    for (const kind of ["json_schema", "grammar"]) {
      byId(`chat-${kind}-box`).hidden = settings.constraint !== kind;
    }
    for (const key of ["json_schema", "grammar", ...samplers.map((sampler) => sampler.key)]) {
      showText(byId(`chat-${key}-problem`), problems[key]);
      byId(`chat-${key}`).ariaInvalid = key in problems ? "true" : null;
    }
    byId("chat-more").open ||= samplers.some(({ key, common }) => !common && key in problems);

    const noThinking = describeThinking(setup);
    fields.thinking.disabled = Boolean(noThinking);
    byId("chat-thinking-hint").textContent = noThinking || "Lets models such as Qwen3 reason first.";

    const trained = trained_system_prompt;
    const differs = trained !== null && settings.system_prompt !== trained;
    const note = trained ? "The one that training used." : "Training used none.";
    byId("chat-system-note").textContent = differs ? "Not as in training." : trained === null ? "" : note;
    byId("chat-system-reset").hidden = !differs;
    byId("chat-system-reset").onclick = () => {
      fields.system_prompt.value = trained;
      fields.system_prompt.focus();
      send();
    };
  });
}
