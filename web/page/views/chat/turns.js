// The questions and answers of the open conversation.

import { copyText } from "../../dialogs.js";
import { button, byId, element, icon, iconButton, redrawFor } from "../../elements.js";
import { count, plural, rate } from "../../format.js";
import { tokenInspector } from "./tokens.js";

const ENDINGS = {
  stopped: "Stopped",
  limit: "Reached the length limit",
  context: "Reached the end of the model’s context",
  failed: "Failed",
};
// A reader this near the end, in pixels, is following the answer.
const FOLLOWING = 60;
// The answers whose reasoning the reader has opened, which a redraw must not fold again.
const unfolded = new Set();

function askForCorrection(tab, turn, answer) {
  const dialog = byId("correct");
  const text = byId("correct-text");
  byId("correct-question").textContent = turn.question;
  text.value = turn.correction ?? answer.text;
  dialog.returnValue = "";
  byId("correct-cancel").onclick = () => dialog.close();
  dialog.onclose = () => {
    if (dialog.returnValue === "yes") tab.send("correct_answer", { turn: turn.id, text: text.value });
  };
  dialog.showModal();
}

function describe({ side, step, strength }) {
  if (side === "base") return ["Base model", ""];
  const details = [step && `step ${count(step)}`, strength !== 1 && `strength ${strength}`];
  return ["Fine-tuned", details.filter(Boolean).join(" · ")];
}

function drawAnswer(answer, id, actions) {
  const { side, ending, reasoning, tokens, reasoning_tokens, token_count, tokens_per_second } = answer;
  const [name, details] = describe(answer);
  const thought = element("p", { className: "reasoning-text" }, reasoning);
  const text = element("p", { className: "answer-text" }, answer.text);
  const inspector =
    ending &&
    tokens.length > 0 &&
    tokenInspector([
      [thought, tokens.slice(0, reasoning_tokens)],
      [text, tokens.slice(reasoning_tokens)],
    ]);
  const facts = [
    ENDINGS[ending],
    token_count && plural(token_count, "token") + (tokens_per_second ? ` at ${rate(tokens_per_second)}/s` : ""),
  ];
  const noteFolding = ({ target }) => unfolded[target.parentElement.open ? "delete" : "add"](id);
  const copy = iconButton("copy", "Copy the answer", () => copyText(answer.text), { id: `${id}-copy` });
  return element(
    "div",
    { className: "answer", ariaBusy: String(!ending), data: { side, ending: ending ?? "" } },
    element("p", { className: "answer-label" }, element("strong", {}, name), details),
    element(
      "details",
      { className: "reasoning", hidden: !reasoning, open: !answer.text || unfolded.has(id) },
      element("summary", { onclick: noteFolding }, "Reasoning"),
      thought,
    ),
    text,
    inspector,
    ending &&
      element(
        "div",
        { className: "answer-foot" },
        element("span", {}, facts.filter(Boolean).join(" · ")),
        answer.text && copy,
        ...actions,
      ),
  );
}

function drawTurn(tab, turn, { last, edit }) {
  const id = `turn-${turn.id}`;
  const action = (symbol, label, onclick) => {
    const made = button(label, "quiet small", onclick, { id: `${id}-${symbol}` });
    made.prepend(icon(symbol));
    return made;
  };
  const answers = turn.answers.map((answer) => {
    const correct = action("edit", "Fix answer", () => askForCorrection(tab, turn, answer));
    return drawAnswer(answer, `${id}-${answer.side}`, answer === turn.answers.at(-1) ? [correct] : []);
  });
  return [
    element(
      "div",
      { className: "asked" },
      iconButton("edit", "Edit the message", () => edit(turn), { id: `${id}-question` }),
      element("p", { className: "question" }, turn.question),
    ),
    element("div", { className: "answers" }, ...answers),
    turn.correction &&
      element(
        "div",
        { className: "correction" },
        element("p", { className: "answer-label" }, element("strong", {}, "Your correction")),
        element("p", {}, turn.correction),
      ),
    last && action("again", "Regenerate", () => tab.send("regenerate")),
  ];
}

function grow({ side, reasoning, text, draft }) {
  const answer = byId("chat-turns").lastElementChild?.querySelector(`[data-side="${side}"][aria-busy="true"]`);
  if (!answer) return;
  const thought = answer.querySelector(".reasoning");
  const written = answer.querySelector(".answer-text");
  thought.hidden = !reasoning;
  thought.lastElementChild.textContent = reasoning;
  if (text && !written.textContent) thought.open = false;
  const canvas = draft.map(([piece, settled]) =>
    element("span", { className: settled ? "settled" : "unsettled" }, piece),
  );
  written.replaceChildren(text, ...canvas);
}

export function connectTurns(tab, { edit }) {
  const list = byId("chat-turns");
  const scroller = byId("chat-scroll");
  const streaming = new Map(); // the newest "answer_grew" of each side

  function following(change, anyway = false) {
    const { scrollHeight, scrollTop, clientHeight } = scroller;
    change();
    if (anyway || scrollHeight - scrollTop - clientHeight < FOLLOWING) {
      scroller.scrollTop = scroller.scrollHeight;
    }
  }

  function draw(turns) {
    byId("chat-empty").hidden = turns.length > 0;
    for (const [index, turn] of turns.entries()) {
      if (list.children[index]?.dataset.turn !== turn.id) {
        while (list.children[index]) list.lastElementChild.remove();
        list.append(element("li", { className: "turn", data: { turn: turn.id } }));
      }
      const last = index === turns.length - 1;
      redrawFor(list.children[index], [turn, last], () => drawTurn(tab, turn, { last, edit }));
    }
    while (list.children[turns.length]) list.lastElementChild.remove();
  }

  tab.on("chat_turns", ({ turns }) => {
    streaming.clear();
    following(() => draw(turns), turns.at(-1)?.id !== list.lastElementChild?.dataset.turn);
  });

  // Tokens can come faster than frames.
  tab.on("answer_grew", (event) => {
    if (!streaming.size) {
      requestAnimationFrame(() => {
        following(() => streaming.forEach(grow));
        streaming.clear();
      });
    }
    streaming.set(event.side, event);
  });
}
