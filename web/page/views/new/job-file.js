// The job as YAML: to read, edit, import and download.

import { copyText, saveFile, sendPickedFile } from "../../dialogs.js";
import { byId } from "../../elements.js";

export function connectJobFile(tab) {
  const [dialog, text] = [byId("job-dialog"), byId("job-text")];

  tab.on("job_text", (job) => {
    if (job.text === null) return dialog.close();
    text.value = job.text;
    byId("job-apply").hidden = true;
    dialog.showModal();
  });

  text.oninput = () => (byId("job-apply").hidden = false);
  byId("job-show").onclick = () => tab.send("show_job");
  byId("job-copy").onclick = () => copyText(text.value);
  byId("job-download").onclick = () => saveFile("job.yaml", text.value);
  byId("job-apply").onclick = () =>
    tab.send("import_job", { name: "job.yaml" }, new TextEncoder().encode(text.value).buffer);
  byId("job-import").onclick = () => sendPickedFile(tab, "job", "import_job", { accept: ".yaml,.yml,.json" });
}
