// Importing an adapter, and backing up or restoring a run.

import { pickFiles, sendBlob, sendPickedFile } from "../../dialogs.js";
import { byId, redrawFor } from "../../elements.js";
import { shortName } from "../../format.js";
import { href } from "../../router.js";

export function connect(tab) {
  const model = byId("import-model");
  let chosen = null;

  tab.on("adapter_import", ({ models, suggested, imported }) => {
    redrawFor(model, models, () => models.map((name) => new Option(shortName(name), name)));
    model.value = chosen ?? suggested;
    byId("import-done").hidden = !imported;
    byId("import-chat").href = href("chat", { run: imported });
    byId("import-train").href = href("new", { from: imported, step: 0 });
  });
  model.onchange = () => (chosen = model.value);

  byId("import-pick").onclick = async () => {
    const picked = await pickFiles({ multiple: true });
    if (!picked.length) return;
    const files = picked.map(({ name, size }) => ({ path: name, size }));
    await sendBlob(tab, "import", "import_adapter", { model: model.value, files }, new Blob(picked));
  };

  tab.on("export_form", ({ offer }) => {
    byId("backup-save").hidden = !offer;
    byId("backup-save").onclick = () => tab.send("back_up_run", { run_id: offer.run });
  });
  byId("backup-restore").onclick = () => sendPickedFile(tab, "backup", "restore_run");
}
