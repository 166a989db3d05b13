// The Export view: its form. The result and the side cards are in export/.

import { checkpointPicker } from "../checkpoint-picker.js";
import { byId, redrawFor, showText } from "../elements.js";
import { shortName, size } from "../format.js";
import * as moving from "./export/moving.js";
import * as result from "./export/result.js";

const TYPE_NAMES = { f16: "f16", f32: "f32", bf16: "bf16", q8_0: "Q8_0" };
const MERGED_HINTS = {
  f16: "Recommended: it keeps a small update.",
  q8_0: "Half the size. Answers may differ a little.",
  f32: "No rounding at all.",
};

export function connect(tab) {
  const showCheckpoint = checkpointPicker(tab, byId("export-checkpoint"), { view: "export" });
  const [form, type, base, system] = ["form", "type", "base", "system"].map((x) => byId(`export-${x}`));
  const merges = () => ["merged", "gguf"].includes(form.elements.format.value);
  let offer = null;

  function draw() {
    const format = form.elements.format.value;
    const preferred = format === "peft" ? offer.adapter_type : offer.types[format][0];
    redrawFor(type, [offer.run, format], () =>
      offer.types[format].map((value) => {
        const label = TYPE_NAMES[value] + (merges() ? `, ${size(offer.sizes[value])}` : "");
        return new Option(label, value, value === preferred, value === preferred);
      }),
    );
    type.disabled = type.length < 2;
    const exact = type.value === "f32";
    byId("export-type-hint").textContent = merges() ? MERGED_HINTS[type.value] : exact ? "As trained." : "Half the size.";

    redrawFor(base, [offer.run, offer.has_original], () => [
      new Option(`${offer.has_original ? "As trained" : shortName(offer.model)}: ${offer.weights}`, ""),
      offer.has_original && new Option("The original weights", "original"),
    ]);
    base.closest(".field").hidden = !merges();
    base.disabled = !offer.has_original;
    byId("export-base-hint").textContent = base.value
      ? "More precise, but not what the adapter saw. It may need a download."
      : "The weights that this tab runs.";
    byId("export-run-box").hidden = exact && !merges();
    byId("export-start-label").textContent = merges() ? "Download model" : "Download adapter";
  }

  tab.on("export_form", (state) => {
    if (state.offer && state.offer.run !== offer?.run) system.value = state.offer.system_prompt;
    ({ offer } = state);
    showCheckpoint(offer?.run, state.step);
    showText(byId("export-mismatch"), state.mismatch);
    byId("export-empty").hidden = Boolean(offer || state.mismatch);
    form.hidden = !offer;
    byId("export-start").disabled = state.busy;
    if (offer) draw();
  });

  form.onchange = draw;
  form.onsubmit = (event) => {
    event.preventDefault();
    // A textarea rewrites line ends, so a prompt that was left alone is not sent back.
    const unchanged = system.value === offer.system_prompt.replace(/\r\n?/g, "\n");
    tab.send("start_export", {
      format: form.elements.format.value,
      dtype: type.value,
      original_base: merges() && base.value === "original",
      system_prompt: unchanged ? null : system.value,
      run: byId("export-run").checked,
    });
  };

  result.connect(tab);
  moving.connect(tab);
}
