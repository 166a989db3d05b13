// The Evaluate view: what to evaluate, the scores, and the answers row by row.

import { checkpointPicker } from "../checkpoint-picker.js";
import { sendPickedFile } from "../dialogs.js";
import { byId, element, redrawFor, showText, table } from "../elements.js";
import { count, plural } from "../format.js";

const SOURCES = { held_out: "held-out rows of", training: "training rows of", file: "rows of" };
const MISSING = { held_out: "This run set no rows aside.", training: "This adapter came with no data." };
const FILTERS = {
  all: () => true,
  wrong: ({ adapter }) => adapter.exact === false,
  worse: ({ base, adapter }) => adapter.loss > base.loss,
};
const ROWS_AT_A_TIME = 50;

const loss = (value) => value.toFixed(3);
const percent = (part, whole) => `${Math.round((100 * part) / whole)}%`;

/** `bars` are [base, adapter], each [text, share of the bar]. */
function score(title, bars, verdict) {
  const lines = bars.map(([text, value], index) =>
    element(
      "div",
      { className: "score-line", data: { side: index ? "tuned" : "base" } },
      element("span", {}, index ? "Fine-tuned" : "Base model"),
      element("progress", { value: value || 0, ariaHidden: "true" }),
      element("strong", {}, text),
    ),
  );
  const hint = element("p", { className: "hint" }, verdict);
  return element("div", { className: "card" }, element("h3", {}, title), ...lines, hint);
}

function drawScores({ rows, answered, improved, base, adapter }) {
  const worst = Math.max(base.loss, adapter.loss);
  return [
    score(
      "Loss",
      [base, adapter].map((side) => [loss(side.loss), side.loss / worst]),
      `Lower is better. The adapter lowers it on ${count(improved)} of ${plural(rows, "row")}.`,
    ),
    answered > 0 &&
      score(
        "Exact match",
        [base, adapter].map(({ exact }) => [percent(exact, answered), exact / answered]),
        `${count(adapter.exact)} of ${plural(answered, "answer")} equal the expected text, against ${count(base.exact)} before.`,
      ),
  ];
}

function describe({ run_name, step, strength, source, data_name, asked, available }, done, running) {
  const rows = done < available ? `${count(done)} of ${count(available)}` : count(done);
  return [
    `${run_name}, step ${count(step)}`,
    strength !== 1 && `strength ${strength}`,
    `${rows} ${SOURCES[source]} ${data_name}`,
    done < asked && (running ? "so far" : "ended early"),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** `label` heads the cell on a phone, where the columns are stacked. */
function cell(label, text, ...facts) {
  return element(
    "div",
    { data: { label } },
    element("p", { className: "cell-text" }, text),
    element("p", { className: "cell-facts" }, ...facts),
  );
}

function outcomeCell(label, { answer, exact, cut, loss: value }) {
  const badge = exact && element("span", { className: "badge", data: { tone: "good" } }, "Exact");
  return cell(label, answer, badge, `Loss ${loss(value)}${cut ? " · cut short" : ""}`);
}

function drawRows(rows) {
  const headings = ["Prompt", "Expected", "Base model", "Fine-tuned"];
  const cells = rows.map(({ file, line, prompt, expected, base, adapter }) => [
    cell(headings[0], prompt, `${file ? `${file}, line` : "Line"} ${count(line)}`),
    cell(headings[1], expected),
    outcomeCell(headings[2], base),
    outcomeCell(headings[3], adapter),
  ]);
  return table("Answers", headings, cells, { hideCaption: true });
}

function connectResult(tab) {
  const filter = byId("evaluation-filter");
  let rows = [];
  let limit = ROWS_AT_A_TIME;
  let results = 0;

  function draw() {
    const name = filter.querySelector(":checked").value;
    const matching = rows.filter(FILTERS[name]);
    const shown = matching.slice(0, limit);
    redrawFor(byId("evaluation-rows"), [results, name, shown.length], () => [shown.length > 0 && drawRows(shown)]);
    const amount = `${count(shown.length)} of ${plural(matching.length, "row")}`;
    showText(byId("evaluation-shown"), shown.length < matching.length ? amount : shown.length ? "" : "No such row.");
    byId("evaluation-more").hidden = shown.length === matching.length;
  }

  filter.onchange = draw;
  byId("evaluation-more").onclick = () => {
    limit += ROWS_AT_A_TIME;
    draw();
  };
  for (const link of byId("evaluation").querySelectorAll("[data-download]")) {
    link.onclick = () => tab.send("download_evaluation", { format: link.dataset.download });
  }

  tab.on("evaluated_rows", (event) => {
    if (!event.first) [rows, limit, results] = [[], ROWS_AT_A_TIME, results + 1];
    rows.push(...event.rows);
  });

  tab.on("evaluation", ({ caption, summary, running }) => {
    byId("evaluation").hidden = !summary;
    if (!summary) return;
    byId("evaluation-caption").textContent = describe(caption, summary.rows, running);
    showText(byId("evaluation-notes"), caption.notes.join("\n"));
    redrawFor(byId("evaluation-scores"), summary, () => drawScores(summary));
    draw();
  });
}

export function connect(tab) {
  const form = byId("evaluate-form");
  const choices = [...form.elements.source];
  const showCheckpoint = checkpointPicker(tab, byId("evaluate-checkpoint"), { view: "evaluate" });
  let fileName;

  const pick = () => sendPickedFile(tab, "evaluate", "choose_evaluation_file");

  form.onchange = () => {
    byId("evaluate-file").hidden = form.elements.source.value !== "file";
  };
  byId("evaluate-pick").onclick = pick;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const { source, ...settings } = Object.fromEntries(new FormData(form));
    if (source === "file" && !fileName && !(await pick())) return;
    tab.send("evaluate", { source, settings });
    // The wait and the result appear below it, which on a phone is out of sight.
    byId("evaluate-start").scrollIntoView({ block: "center" });
  };

  tab.on("device", ({ software }) => {
    if (software) form.elements.max_rows.selectedIndex = 0;
  });

  tab.on("evaluation", ({ subject, mismatch, sources, file_name, obstacle, running }) => {
    fileName = file_name;
    showCheckpoint(subject?.run, subject?.step);
    showText(byId("evaluate-mismatch"), mismatch);
    byId("evaluate-empty").hidden = Boolean(subject || mismatch);
    form.hidden = !subject;
    for (const choice of choices) {
      const hint = byId(`evaluate-${choice.value}-text`);
      choice.disabled = !sources.includes(choice.value);
      const text = (choice.value === "file" && file_name) || hint.dataset.text;
      hint.textContent = choice.disabled ? MISSING[choice.value] : text;
    }
    if (subject && !sources.includes(form.elements.source.value)) form.elements.source.value = sources[0];
    form.onchange();
    byId("evaluate-start").disabled = running || Boolean(obstacle);
    showText(byId("evaluate-obstacle"), obstacle);
  });

  connectResult(tab);
}
