// Connects each view to the worker. Views draw events and send commands; Python holds the state.

import { byId } from "./elements.js";
import * as feedback from "./feedback.js";
import * as router from "./router.js";
import * as shell from "./shell.js";
import * as site from "./site.js";
import { Tab } from "./tab.js";
import * as chat from "./views/chat.js";
import * as device from "./views/device.js";
import * as evaluate from "./views/evaluate.js";
import * as exporting from "./views/export.js";
import * as newRun from "./views/new.js";
import * as run from "./views/run.js";
import * as runs from "./views/runs.js";

if (isSecureContext) {
  const tab = new Tab();
  // The router comes last, so that every view hears of the first URL.
  for (const part of [feedback, shell, site, newRun, run, runs, chat, evaluate, exporting, device, router]) {
    part.connect(tab);
  }
  tab.start();
} else {
  byId("insecure").hidden = false;
  for (const id of ["workspace", "gpu-badge", "theme", "views"]) byId(id).hidden = true;
}
