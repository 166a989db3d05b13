// Connects each view to the worker. Views draw events and send commands; Python holds the state.

import { connectBenchmark } from "./benchmark.js";
import { connectChat } from "./chat.js";
import { connectData } from "./data.js";
import { connectDevice } from "./device.js";
import { byId } from "./elements.js";
import { connectFeedback } from "./feedback.js";
import { connectHistory } from "./history.js";
import { connectModels } from "./models.js";
import { connectRun } from "./run.js";
import { connectSettings } from "./settings.js";
import { Tab } from "./tab.js";
import { connectViews } from "./views.js";

if (isSecureContext) {
  const tab = new Tab();
  for (const connect of [
    connectFeedback,
    connectDevice,
    connectModels,
    connectData,
    connectSettings,
    connectRun,
    connectHistory,
    connectChat,
    connectBenchmark,
    connectViews,
  ]) {
    connect(tab);
  }
  tab.start();
} else {
  byId("insecure").hidden = false;
  byId("workspace").hidden = true;
  byId("device").hidden = true;
  byId("views").hidden = true;
}
