// What was exported, and what its check found.

import { copyText, saveFile } from "../../dialogs.js";
import { byId, drawTerms, element, showText } from "../../elements.js";
import { count, size } from "../../format.js";

// A little less than scratch.js keeps a file.
const SAVE_AGAIN_MS = 8 * 60_000;

export function connect(tab) {
  const [card, again] = [byId("export-result"), byId("export-again")];
  let saved = {};
  let shown = null;

  tab.on("file", ({ name }, contents) => {
    if (!name.endsWith(".zip")) return;
    const file = (saved = { name, contents });
    setTimeout(() => {
      if (saved === file) [saved, again.hidden] = [{}, true];
    }, SAVE_AGAIN_MS);
  });

  tab.on("export_form", ({ result }) => {
    const isNew = result && card.hidden;
    card.hidden = !result;
    if (!(shown = result)) return;
    const { check, warnings } = result;
    const { comparison } = check;
    byId("export-file").textContent = result.file;
    again.hidden = saved.name !== result.file;
    const verdict = byId("export-verdict");
    verdict.textContent = check.passed ? "Matches" : comparison ? "Differs" : "Not run";
    verdict.dataset.tone = check.passed ? "good" : "warning";
    byId("export-summary").textContent = `${check.summary} ${result.base_note}`;
    drawTerms(byId("export-exchange"), {
      "Checked on": comparison?.question,
      "The live model began": comparison?.answer || null,
    });
    byId("export-warnings").replaceChildren(
      ...warnings.map((text) => element("p", { className: "notice", data: { level: "warning" } }, text)),
    );
    byId("export-contents").textContent =
      `Step ${count(result.step)}, ${size(result.size)}: ${result.names.join(", ")}, and their checksums.`;
    showText(byId("export-usage"), result.usage);
    // The button that had the keyboard was disabled meanwhile.
    if (isNew && document.activeElement.matches("#export-title")) byId("export-file").focus();
  });

  again.onclick = () => saveFile(saved.name, saved.contents);
  byId("export-copy").onclick = () => copyText(shown.usage);
}
