// The settings of a new run, and the button that starts it.

import { byId, showText } from "../elements.js";
import { duration, plural } from "../format.js";

function describe({ steps, examples, seconds }) {
  const size = `${plural(steps, "step")} on ${plural(examples, "example")}`;
  return seconds > 60 ? `${size}, roughly ${duration(seconds)} here.` : `${size}.`;
}

export function connectSettings(tab) {
  const form = byId("settings");
  const values = () => Object.fromEntries(new FormData(form));

  form.onchange = () => tab.send("change_settings", { settings: values() });
  // A correction counts at once, or Train would still be off when the pointer goes down on it.
  form.oninput = () => form.querySelector('[aria-invalid="true"]') && form.onchange();
  form.onsubmit = (event) => event.preventDefault();
  byId("preset-full").onclick = () => tab.send("use_preset", { short: false });
  byId("preset-short").onclick = () => tab.send("use_preset", { short: true });

  byId("train").onclick = () => {
    // Only a page may ask, not a worker. Training goes on whatever the answer is.
    navigator.storage.persist();
    tab.send("train");
  };

  tab.on("device", ({ half_matrices }) => {
    byId("precision").hidden = !half_matrices;
  });

  tab.on("preset", ({ settings }) => {
    for (const [name, value] of Object.entries(settings)) form.elements[name].value = value;
  });

  tab.on("plan", ({ problems, plan, obstacle, can_train, software, short }) => {
    for (const input of form.querySelectorAll("input")) {
      input.ariaInvalid = String(input.name in problems);
      showText(byId(`problem-${input.name}`), problems[input.name]);
    }
    if (Object.keys(problems).length) byId("settings-details").open = true;
    byId("software").hidden = !software;
    byId("software-short").hidden = !short;
    byId("preset-short").hidden = short;
    byId("train").disabled = !can_train;
    byId("plan").textContent = obstacle ?? (plan ? describe(plan) : "");
  });
}
