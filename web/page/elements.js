// Making and filling elements. Strings always become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

/** `data` fills the dataset. Children that are false, null or empty are left out. */
export function element(tag, { data = {}, ...properties } = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.dataset, data);
  made.append(...children.filter(Boolean));
  return made;
}

export function button(label, className, onclick, properties = {}) {
  return element("button", { type: "button", className, onclick, ...properties }, label);
}

/** A symbol of templates/icons.svg. */
export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  use.setAttribute("href", `#icon-${name}`);
  svg.classList.add("icon");
  svg.ariaHidden = "true";
  svg.append(use);
  return svg;
}

export function iconButton(name, label, onclick, properties = {}) {
  return button(icon(name), "quiet", onclick, { ariaLabel: label, title: label, ...properties });
}

/** Shows the text, or hides the element when there is none. */
export function showText(target, text) {
  // Setting a live region to the same text would have it read out again.
  if (target.textContent !== (text ?? "")) target.textContent = text ?? "";
  target.hidden = !text;
}

/** Replaces the children, keeping the keyboard on the control with the same id. */
export function redraw(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.id;
  parent.replaceChildren(...children.filter(Boolean));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

/** Runs `draw`. If that takes away the control that has the keyboard, the nearest heading gets it. */
export function keepingFocus(draw) {
  const before = document.activeElement;
  const around = [before.closest("section"), before.closest(".view")];
  draw();
  const now = document.activeElement;
  if (now !== document.body && !now.disabled && now.checkVisibility()) return;
  const heading = around.map((box) => box?.querySelector("h1, h2")).find((x) => x?.checkVisibility());
  if (heading) Object.assign(heading, { tabIndex: -1 }).focus({ preventScroll: true });
}

const drawnFrom = new WeakMap();

/** Redraws only when `state` differs from last time: a redraw loses a click that is under way. */
export function redrawFor(parent, state, makeChildren) {
  const key = JSON.stringify(state);
  if (drawnFrom.get(parent) === key) return;
  drawnFrom.set(parent, key);
  redraw(parent, makeChildren());
}

/** Fills a <dl class="figures"> or <dl class="facts"> from { label: value }, less null values. */
export function drawTerms(list, terms) {
  const given = Object.entries(terms).filter(([, value]) => value != null);
  list.replaceChildren(
    ...given.map(([label, value]) =>
      element("div", {}, element("dt", {}, label), element("dd", {}, value)),
    ),
  );
}

/** Cells are text or elements. `numbers` are the indices of the columns to align right. */
export function table(caption, headings, rows, { numbers = [], hideCaption = false } = {}) {
  const cell = (tag) => (content, index) =>
    element(tag, { className: numbers.includes(index) ? "number" : "" }, content);
  const row = (tag, cells) => element("tr", {}, ...cells.map(cell(tag)));
  const grid = element(
    "table",
    {},
    element("caption", { className: hideCaption ? "visually-hidden" : "" }, caption),
    element("thead", {}, row("th", headings)),
    element("tbody", {}, ...rows.map((cells) => row("td", cells))),
  );
  // It can take the keyboard, because it scrolls sideways on a phone.
  return element("div", { className: "table", tabIndex: 0, role: "group", ariaLabel: caption }, grid);
}
