// What this browser keeps, by run and by model.

import { deleteButton, sendPickedFile } from "../../dialogs.js";
import { byId, element, iconButton, redrawFor } from "../../elements.js";
import { plural, shortName, size } from "../../format.js";
import { href } from "../../router.js";
import { deleteRunQuestion } from "../../run-actions.js";

const PERSISTENCE = {
  granted: "Protected: the browser keeps this until you delete it or clear site data.",
  unasked: "Not protected: the browser may delete this when the disk runs low.",
  refused: "The browser declined. It may agree once you bookmark this page or use it more. Until then, back up what matters.",
};

// Only a window may ask, so this cannot be left to the worker.
function connectPersistence(tab) {
  function show(granted, otherwise) {
    byId("storage-persistence").textContent = PERSISTENCE[granted ? "granted" : otherwise];
    byId("storage-persist").hidden = granted;
  }
  tab.on("route", async ({ view }) => {
    if (view === "device") show(await navigator.storage.persisted().catch(() => false), "unasked");
  });
  byId("storage-persist").onclick = async () => {
    show(await navigator.storage.persist().catch(() => false), "refused");
  };
}

function drawList(id, items, draw) {
  byId(`${id}-empty`).hidden = items.length > 0;
  redrawFor(byId(id), items, () =>
    items.map((item) => {
      const { title, detail, actions } = draw(item);
      const lines = element("div", {}, title, element("span", { className: "hint" }, detail));
      return element("li", {}, lines, element("span", { className: "stored-size" }, size(item.size)), ...actions);
    }),
  );
}

export function connectStorage(tab) {
  connectPersistence(tab);
  byId("stored-restore").onclick = () => sendPickedFile(tab, "device-backup", "restore_run");

  const drawRun = ({ id, name, model, checkpoints }) => ({
    title: element("a", { href: href("run", { run: id }) }, name),
    detail: `${shortName(model)} · ${plural(checkpoints, "checkpoint")}`,
    actions: [
      iconButton("export", `Back up ${name}`, () => tab.send("back_up_run", { run_id: id }), {
        id: `stored-back-up-${id}`,
      }),
      deleteButton(
        `the run ${name}`,
        deleteRunQuestion(name),
        "storage-title",
        () => tab.send("delete_run", { id }),
        { id: `stored-delete-${id}` },
      ),
    ],
  });

  const drawModel = ({ id, name, weights, whole }) => ({
    title: element("span", { title: name }, shortName(name)),
    detail: `${weights.toUpperCase()}${whole ? "" : " · partly downloaded"}`,
    actions: [
      deleteButton(
        `the model ${shortName(name)} (${weights.toUpperCase()})`,
        { title: "Delete this model?", text: "It is fetched from the server again when you next use it. Runs are kept." },
        "storage-title",
        () => tab.send("delete_cached_model", { id }),
        { id: `stored-delete-${id}` },
      ),
    ],
  });

  tab.on("storage", ({ used, allowed, runs, models, chats, chat_bytes }) => {
    byId("storage-amount").textContent = `About ${size(used)} of ${size(allowed)}`;
    byId("storage-bar").value = allowed ? used / allowed : 0;
    drawList("stored-runs", runs, drawRun);
    drawList("stored-models", models, drawModel);
    const manage = element("a", { href: href("chat") }, "Chat");
    const kept = [`${plural(chats, "saved chat")}, ${size(chat_bytes)}. Delete them under `, manage, "."];
    byId("stored-chats").replaceChildren(...(chats ? kept : ["None yet."]));
  });
}
