// Choosing the training data, and the report on it.

import { button, byId, element, redraw, showText } from "../elements.js";
import { count, size } from "../format.js";

function drawFigure(id, value, { warn = false } = {}) {
  byId(id).textContent = count(value);
  byId(id).dataset.tone = warn && value ? "warning" : "";
}

function drawLengths(bins) {
  const max = Math.max(...bins.map((bin) => bin.examples));
  const rows = bins.map(({ shortest, longest, examples }) =>
    element(
      "li",
      {},
      element("span", {}, `${count(shortest)} to ${count(longest)} tokens`),
      element("meter", { max, value: examples, ariaHidden: "true" }),
      element("span", {}, count(examples)),
    ),
  );
  byId("report-lengths").replaceChildren(...rows);
}

function drawReport(report) {
  drawFigure("report-whole", report.whole);
  drawFigure("report-split", report.split);
  byId("report-split").parentElement.hidden = !report.split;
  drawFigure("report-cut", report.cut, { warn: true });
  drawFigure("report-dropped", report.dropped, { warn: true });
  drawFigure("report-tokens", report.tokens);

  const notes = report.notes.map(({ line, fate, reason }) =>
    element("li", {}, element("strong", {}, `Line ${line}, ${fate}: `), reason),
  );
  if (report.unlisted_notes) {
    notes.push(element("li", {}, `And ${count(report.unlisted_notes)} more.`));
  }
  const repeats = `Duplicates of an earlier row: ${count(report.duplicates)}, all kept.`;
  const remarks = [...(report.duplicates ? [repeats] : []), ...report.remarks];
  showText(byId("report-format"), remarks.join("\n"));
  drawLengths(report.lengths);
  byId("report-notes").replaceChildren(...notes);
  byId("report-notes").hidden = !notes.length;

  const rows = report.preview.map(({ line, spans }) =>
    element(
      "pre",
      {},
      element("span", { className: "preview-line" }, `Line ${line}`),
      ...spans.map(({ text, learned }) => (learned ? element("mark", {}, text) : text)),
    ),
  );
  byId("preview").replaceChildren(...rows);
}

export function connectData(tab) {
  const dropzone = byId("dropzone");
  const picker = byId("data-file");

  async function choose(file) {
    try {
      tab.send("choose_file", { name: file.name }, await file.arrayBuffer());
    } catch {
      byId("data-notice").dataset.level = "error";
      showText(byId("data-notice"), `${file.name} could not be read. Choose a file, not a folder.`);
    }
  }

  byId("data-pick").onclick = () => picker.click();
  picker.onchange = async () => {
    if (picker.files.length) await choose(picker.files[0]);
    // Lets the same file be picked again after it has been corrected.
    picker.value = "";
  };

  // The whole window takes drops: a near miss would otherwise open the file in place of the page.
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    dropzone.classList.add("hovering");
  });
  addEventListener("dragleave", () => dropzone.classList.remove("hovering"));
  addEventListener("drop", (event) => {
    const { files } = event.dataTransfer;
    if (!files.length) return;
    event.preventDefault();
    dropzone.classList.remove("hovering");
    if (byId("workspace").inert || byId("view-new").hidden) return;
    if (files.length === 1) return choose(files[0]);
    byId("data-notice").dataset.level = "error";
    showText(byId("data-notice"), `A run takes one file, and ${files.length} were dropped.`);
  });

  tab.on("data", ({ file, report, examples }) => {
    dropzone.classList.toggle("filled", Boolean(file));
    byId("data-name").textContent = file?.name ?? "Drop a JSONL, CSV or text file";
    byId("data-caption").textContent = file
      ? (file.description ?? `${size(file.size)} · stays in this tab`)
      : "It never leaves this tab.";
    byId("data-pick").textContent = file ? "Change" : "Choose a file";

    const offers = examples.flatMap(({ id, title, description }, index) => [
      index ? ", " : "Or try an example: ",
      Object.assign(button(title, "link", () => tab.send("choose_example", { id })), {
        id: `example-${id}`,
        title: description,
      }),
    ]);
    redraw(byId("examples"), offers);

    byId("data-format").hidden = Boolean(report);
    byId("report").hidden = !report;
    if (report) drawReport(report);
  });
}
