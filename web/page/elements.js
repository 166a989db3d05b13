// Making and filling elements. Strings always become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function button(label, className, onclick) {
  return element("button", { type: "button", className, onclick }, label);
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
  parent.replaceChildren(...children);
  if (focused) byId(focused)?.focus();
}
