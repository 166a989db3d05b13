// Each view has a URL of its own. Moving between them loads nothing, so that work goes on.

import { byId } from "./elements.js";

export function connectViews() {
  const links = [...byId("views").querySelectorAll("a")];

  function show() {
    const current = links.find((link) => link.pathname === location.pathname) ?? links[0];
    for (const link of links) {
      link.ariaCurrent = link === current ? "page" : null;
      byId(link.dataset.view).hidden = link !== current;
    }
  }

  for (const link of links) {
    link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
      event.preventDefault();
      if (!link.ariaCurrent) history.pushState(null, "", link.href);
      show();
    };
  }
  addEventListener("popstate", show);
  show();
}
