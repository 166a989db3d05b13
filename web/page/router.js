// Each view has a URL, #/VIEW?PARAMS. Moving between them loads nothing, so that work goes on.

import { byId } from "./elements.js";

const links = [...byId("views").querySelectorAll("a")];

export function href(view, params = {}) {
  const query = String(new URLSearchParams(params));
  return `#/${view}${query && "?"}${query}`;
}

/** With `replace`, the back button skips where the page is now. */
export function go(view, params = {}, { replace = false } = {}) {
  location[replace ? "replace" : "assign"](href(view, params));
}

/** { view, params }. An unknown view is the first. */
export function route() {
  const [, name, query] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const link = links.find(({ dataset }) => dataset.view === name) ?? links[0];
  return { view: link.dataset.view, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Views hear of each change as a "route" event, and Python as `View.enter`. */
export function connect(tab) {
  let shown;

  function follow() {
    const now = route();
    for (const link of links) {
      const current = link.dataset.view === now.view;
      link.ariaCurrent = current ? "page" : null;
      byId(`view-${link.dataset.view}`).hidden = !current;
    }
    if (shown && shown !== now.view) {
      scrollTo(0, 0);
      byId(`${now.view}-title`).focus({ preventScroll: true });
    }
    shown = now.view;
    tab.dispatch({ type: "route", ...now });
    if (tab.ready) tab.send("navigate", now);
  }

  addEventListener("hashchange", follow);
  tab.on("ready", follow);
  tab.on("go_to", ({ view, params, replace }) => go(view, params, { replace }));
  follow();
}
