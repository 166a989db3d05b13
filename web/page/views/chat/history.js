// What Chat keeps: conversations and corrected answers.

import { deleteButton } from "../../dialogs.js";
import { byId, element, redrawFor } from "../../elements.js";
import { moment, plural } from "../../format.js";
import { href } from "../../router.js";

function entry(tag, properties, title, detail, remove) {
  const lines = [element("span", {}, title), element("span", { className: "hint" }, detail)];
  return element("li", {}, element(tag, properties, ...lines), remove);
}

export function connectHistory(tab) {
  let chats = [];
  let open;

  function drawChats() {
    byId("saved-chats-empty").hidden = chats.length > 0;
    byId("saved-chats").hidden = !chats.length;
    redrawFor(byId("saved-chats"), [chats, open], () =>
      chats.map(({ id, title, updated }) => {
        const link = { id: `saved-${id}`, href: href("chat", { id }), ariaCurrent: id === open ? "true" : null };
        const question = { title: "Delete this chat?", text: `“${title}” is deleted for good. Its corrections stay.` };
        const remove = deleteButton(`the chat ${title}`, question, "saved-chats-title", () =>
          tab.send("delete_chat", { id }),
        );
        return entry("a", link, title, moment(updated), remove);
      }),
    );
  }

  tab.on("saved_chats", (event) => {
    chats = event.chats;
    drawChats();
  });
  tab.on("chat_setup", ({ id }) => {
    open = id;
    drawChats();
  });

  byId("corrections-download").onclick = () => tab.send("download_corrections");
  for (const id of ["corrections-train", "corrections-offer"]) {
    byId(id).onclick = () => tab.send("train_on_corrections");
  }
  tab.on("corrections", ({ corrections }) => {
    byId("corrections-empty").hidden = corrections.length > 0;
    byId("corrections-body").hidden = byId("corrections-offer").hidden = !corrections.length;
    byId("corrections-offer-count").textContent = `${plural(corrections.length, "answer")} that you fixed in Chat.`;
    byId("corrections-count").textContent = plural(corrections.length, "corrected answer");
    byId("corrections").replaceChildren(
      ...corrections.map(({ id, messages }) => {
        const [asked, answer] = messages.slice(-2).map(({ content }) => content);
        const question = { title: "Delete this correction?", text: "It is taken out of the data for good." };
        const remove = deleteButton(`the correction of ${asked.slice(0, 80)}`, question, "corrections-title", () =>
          tab.send("remove_correction", { turn: id }),
        );
        return entry("div", {}, asked, answer, remove);
      }),
    );
  });
}
