// What becomes of the rows of a file, and which of their tokens carry loss.

import { byId, element, redrawFor, showText } from "../../elements.js";
import { count } from "../../format.js";

function figures(report) {
  const figure = (id, label, value, warns) => {
    const data = { tone: warns && value ? "warning" : "" };
    const amount = element("dd", { id: `report-${id}`, data }, count(value));
    return element("div", {}, element("dt", {}, label), amount);
  };
  return [
    figure("whole", "Rows kept whole", report.whole),
    report.split && figure("split", "Split", report.split),
    figure("cut", "Cut", report.cut, true),
    figure("dropped", "Dropped", report.dropped, true),
    figure("tokens", "Tokens", report.tokens),
    figure("learned", "Tokens to learn", report.supervised_tokens),
  ];
}

const place = ({ file, line }) => (file ? `${file}, line ${line}` : `Line ${line}`);

function rowNotes({ notes, unlisted_notes }) {
  const listed = notes.map((note) =>
    element("li", {}, element("strong", {}, `${place(note)}, ${note.fate}: `), note.reason),
  );
  return [...listed, unlisted_notes && element("li", {}, `And ${count(unlisted_notes)} more.`)];
}

function lengths(bins) {
  const max = Math.max(...bins.map((bin) => bin.examples));
  return bins.map(({ shortest, longest, examples }) =>
    element(
      "li",
      {},
      element("span", {}, `${count(shortest)} to ${count(longest)} tokens`),
      element("meter", { max, value: examples, ariaHidden: "true" }),
      element("span", {}, count(examples)),
    ),
  );
}

function drawPreview(preview) {
  const { sides, index, prompt_weight } = preview;
  const side = (spans, which) =>
    element(
      "pre",
      {},
      sides.length > 1 && element("span", { className: "preview-side" }, ["Chosen", "Rejected"][which]),
      ...spans.map(({ text, learned }) => (learned ? element("mark", {}, text) : text)),
    );
  redrawFor(byId("preview"), sides, () => sides.map(side));
  byId("preview-key").replaceChildren(
    "The model reads it all, and learns the ",
    element("mark", {}, "marked"),
    prompt_weight ? ` part, and the rest with weight ${prompt_weight}.` : " part.",
  );
  showText(byId("preview-place"), `${place(preview)} · ${count(index + 1)} of ${count(preview.count)}`);
}

export function connectReport(tab) {
  tab.on("data", ({ shown, notes, report, preview }) => {
    byId("report").hidden = byId("lengths").hidden = !report;
    const repeats = report?.duplicates && `Duplicates of an earlier row: ${count(report.duplicates)}, all kept.`;
    showText(byId("report-format"), [...notes, repeats, ...(report?.remarks ?? [])].filter(Boolean).join("\n"));
    if (!report) return;
    redrawFor(byId("report-figures"), report, () => figures(report));
    redrawFor(byId("report-notes"), report, () => rowNotes(report));
    redrawFor(byId("report-lengths"), report, () => lengths(report.lengths));
    byId("report-notes").hidden = !report.notes.length;
    drawPreview(preview);
    for (const [id, by] of [["preview-back", -1], ["preview-next", 1]]) {
      byId(id).onclick = () => tab.send("show_data", { slot: shown, example: preview.index + by });
    }
  });
}
