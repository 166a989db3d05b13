// The New run view.

import { connectData } from "./data.js";
import { connectModels } from "./models.js";
import { connectSettings } from "./settings.js";

export function connect(tab) {
  for (const connectPart of [connectModels, connectData, connectSettings]) connectPart(tab);
}
