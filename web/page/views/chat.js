// The conversation with the shown run's model.

import { button, byId, element, redraw, showText } from "../elements.js";

const ENDINGS = { stopped: "Stopped.", limit: "Cut off at the length limit." };

function drawAnswer({ adapter, text, ending }) {
  const answer = element(
    "div",
    { className: "answer", ariaBusy: String(!ending) },
    element("p", { className: "answer-label" }, adapter ? "With adapter" : "Base model"),
    element("p", { className: "answer-text" }, text),
    ENDINGS[ending] && element("p", { className: "hint" }, ENDINGS[ending]),
  );
  answer.dataset.adapter = adapter;
  return answer;
}

function drawTurn({ question, answers }) {
  return element(
    "div",
    { className: "turn" },
    element("p", { className: "question" }, question),
    element("div", { className: "answers" }, ...answers.map(drawAnswer)),
  );
}

export function connect(tab) {
  const [turns, message, systemPrompt] = ["turns", "message", "system-prompt"].map(byId);

  function ask(text) {
    tab.send("ask", { text });
    message.focus();
  }

  function compareButton({ answers: [{ adapter }] }) {
    const label = adapter ? "Compare with the base model" : "Compare with the adapter";
    return button(label, "link", () => {
      tab.send("compare");
      message.focus();
    });
  }

  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    if (!message.value.trim() || byId("send").hidden) return;
    ask(message.value);
    message.value = "";
  };
  message.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  };
  for (const [id, command] of [["chat-stop", "stop_answer"], ["chat-clear", "clear_chat"]]) {
    byId(id).onclick = () => {
      tab.send(command);
      message.focus();
    };
  }
  byId("use-adapter").onchange = ({ target }) => tab.send("use_adapter", { on: target.checked });
  systemPrompt.oninput = () => tab.send("set_system_prompt", { text: systemPrompt.value });

  tab.on("chat", (chat) => {
    showText(byId("chat-hint"), chat.hint);
    message.disabled = byId("send").disabled = !chat.open;
    byId("send").hidden = chat.answering;
    byId("chat-stop").hidden = !chat.answering;
    byId("chat-clear").hidden = turns.hidden = !chat.turns.length;
    byId("use-adapter").checked = chat.use_adapter;
    byId("use-adapter").disabled = !chat.has_adapter || !chat.open;
    if (document.activeElement !== systemPrompt) systemPrompt.value = chat.system_prompt;

    turns.replaceChildren(...chat.turns.map(drawTurn));
    if (chat.can_compare) turns.lastChild.append(compareButton(chat.turns.at(-1)));
    turns.scrollTop = turns.scrollHeight;

    redraw(byId("suggestions"), chat.suggestions.map((text) => button(text, "", () => ask(text))));
    byId("suggestions").hidden = !chat.suggestions.length;
  });

  tab.on("piece", ({ text }) => {
    const following = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 40;
    turns.querySelector('[aria-busy="true"] .answer-text').append(text);
    if (following) turns.scrollTop = turns.scrollHeight;
  });
}
