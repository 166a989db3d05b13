// The Chat view: whom to ask, and the composer.

import { checkpointPicker } from "../checkpoint-picker.js";
import { button, byId, redrawFor, showText } from "../elements.js";
import { shortName } from "../format.js";
import { go, href, route } from "../router.js";
import { connectHistory } from "./chat/history.js";
import { connectSettings } from "./chat/settings.js";
import { connectTurns } from "./chat/turns.js";

function connectSubject(tab) {
  const showCheckpoint = checkpointPicker(tab, byId("chat-checkpoint"), {
    view: "chat",
    none: "A base model",
  });
  const menu = byId("chat-model");
  menu.onchange = () => go("chat", { model: menu.value });
  byId("chat-new").onclick = () => {
    tab.send("new_chat");
    byId("chat-message").focus();
  };

  tab.on("chat_link", ({ params, replacing }) => {
    const now = route();
    if (href(now.view, now.params) === href("chat", replacing)) history.replaceState(null, "", href("chat", params));
  });

  tab.on("chat_setup", ({ subject, models, diffusion }) => {
    const { run, step, model } = subject;
    showCheckpoint(run, step);
    const names = [...new Set([...models, model])];
    redrawFor(menu, names, () => names.map((name) => new Option(shortName(name), name)));
    menu.value = model;
    menu.hidden = Boolean(run);
    byId("chat-lead").textContent = `${shortName(model)}, ${run ? "with your adapter" : "with no adapter"}`;
    byId("chat-empty-title").textContent = run ? "See what training changed" : "Try the base model";
    byId("chat-empty-text").textContent = run
      ? "Ask something like your data. The base model and the fine-tuned one answer side by side."
      : "It runs in this tab, and is downloaded at your first message if it is not here yet.";
    byId("chat-empty-train").hidden = Boolean(run) || diffusion;
  });
}

/** Returns edit(turn), which puts that turn's question back into the composer. */
function connectComposer(tab) {
  const message = byId("chat-message");
  const send = byId("chat-send");
  let setup = {};
  let editing = null; // the turn, and what was being typed before
  let sent = null;

  function setEditing(next) {
    editing = next;
    byId("chat-editing").hidden = !next;
    for (const item of byId("chat-turns").children) {
      item.classList.toggle("replaced", item.dataset.turn === next?.turn.id);
    }
  }

  function stopEditing() {
    if (editing) message.value = editing.draft;
    setEditing(null);
  }

  function ask(text) {
    if (!text.trim() || setup.obstacle) return;
    sent = text;
    tab.send("ask", { text, replacing: editing?.turn.id ?? null });
  }

  const stop = () => tab.send("cancel", { area: "chat" });
  byId("chat-form").onsubmit = (event) => {
    event.preventDefault();
    if (setup.answering) stop();
    else ask(message.value);
  };
  message.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      ask(message.value);
    } else if (event.key === "Escape") {
      if (editing) stopEditing();
      else stop();
    }
  };
  byId("chat-editing-cancel").onclick = () => {
    stopEditing();
    message.focus();
  };

  tab.on("chat_setup", (next) => {
    if (next.id !== setup.id) stopEditing();
    if (setup.answering !== next.answering) {
      const over = setup.answering ? "The answer has ended." : "";
      byId("chat-status").textContent = next.answering ? "Answering." : over;
    }
    setup = next;
    send.textContent = setup.answering ? "Stop" : "Send";
    send.classList.toggle("primary", !setup.answering);
    send.disabled = !setup.answering && Boolean(setup.obstacle);
    showText(byId("chat-obstacle"), setup.obstacle);
    const offered = setup.obstacle || setup.answering ? [] : setup.suggestions;
    const choose = (text) => {
      stopEditing();
      ask(text);
      message.focus({ preventScroll: true });
    };
    redrawFor(byId("chat-suggestions"), offered, () =>
      offered.map((text) => button(text, "", () => choose(text), { title: text })),
    );
  });

  // Only a question that has arrived leaves the composer, so that a refusal loses no text.
  tab.on("chat_turns", ({ turns }) => {
    const last = turns.at(-1);
    if (sent === null || !last || last.id === editing?.turn.id || last.question !== sent.trim()) return;
    if (message.value === sent) message.value = "";
    sent = null;
    stopEditing();
  });

  return (turn) => {
    setEditing({ turn, draft: editing?.draft ?? message.value });
    message.value = turn.question;
    message.focus();
  };
}

export function connect(tab) {
  // On a narrow screen these cards lie below the conversation, out of sight.
  for (const jump of byId("chat-jumps").children) {
    jump.onclick = () => {
      byId(jump.dataset.to).parentElement.scrollIntoView();
      byId(jump.dataset.to).focus({ preventScroll: true });
    };
  }
  connectSubject(tab);
  connectSettings(tab);
  connectHistory(tab);
  connectTurns(tab, { edit: connectComposer(tab) });
}
