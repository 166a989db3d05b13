// Each area's progress bar and message (templates/components.html).

import { byId, showText } from "./elements.js";
import { size } from "./format.js";

export function connect(tab) {
  tab.on("progress", ({ area, label, done, total, in_bytes, cancellable, onCancel }) => {
    const box = byId(`${area}-progress`);
    box.hidden = false;
    box.querySelector(".progress-label").textContent = label;
    const amount = in_bytes ? `${size(done)} of ${size(total)}` : `${Math.floor((100 * done) / total)}%`;
    box.querySelector(".progress-amount").textContent = total ? amount : "";
    const bar = box.querySelector("progress");
    if (total) bar.value = done / total;
    else bar.removeAttribute("value");
    const cancel = box.querySelector("button");
    cancel.hidden = !cancellable;
    cancel.onclick = onCancel ?? (() => tab.send("cancel", { area }));
  });

  tab.on("idle", ({ area }) => {
    byId(`${area}-progress`).hidden = true;
  });

  tab.on("notice", ({ area, level, message }) => {
    const notice = byId(`${area}-notice`);
    notice.dataset.level = level;
    showText(notice, message);
  });
}
