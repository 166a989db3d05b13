// The Export view.

import { checkpointPicker } from "../checkpoint-picker.js";
import { byId } from "../elements.js";

export function connect(tab) {
  const showCheckpoint = checkpointPicker(tab, byId("export-checkpoint"), { view: "export" });

  tab.on("export", ({ run, step, usage }) => {
    showCheckpoint(run, step);
    byId("export-empty").hidden = Boolean(run);
    byId("export-body").hidden = !run;
    byId("usage-code").textContent = usage;
  });

  byId("download").onclick = () => tab.send("download_adapter");
}
