// An answer token by token, shaded by how unsure the model was, with what else it might have said.

import { element } from "../../elements.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

const percent = (share) => (share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const visible = (name) => name.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→");

function doubt(probability) {
  if (probability >= 0.9) return "none";
  if (probability >= 0.5) return "some";
  return probability >= 0.1 ? "much" : "most";
}

function alternatives([, name, probability, likeliest]) {
  const listed = likeliest.some(([other]) => other === name);
  return (listed ? likeliest : [...likeliest, [name, probability]]).map(([other, share]) =>
    element(
      "li",
      { className: other === name ? "drawn" : "" },
      element("code", {}, visible(other)),
      element("progress", { value: share ?? 0, ariaHidden: "true" }),
      element("span", {}, share === null ? "unlikely" : percent(share)),
    ),
  );
}

/**
 * Fills each [paragraph, tokens], where a token is [text, name, probability, likeliest].
 * Returns the panel that shows the token that is pointed at.
 */
export function tokenInspector(parts) {
  const panel = element(
    "div",
    { className: "token-panel", role: "status" },
    "The stronger the shade, the less likely the token. Point at one, or use the arrow keys, for the alternatives.",
  );
  let selected;

  for (const [paragraph, tokens] of parts.filter(([, own]) => own.length)) {
    const spans = tokens.map(([text, , probability]) =>
      element("span", { className: "token", data: { doubt: doubt(probability) } }, text),
    );
    const select = (index) => {
      if (!spans[index] || spans[index] === selected) return;
      selected?.classList.remove("selected");
      (selected = spans[index]).classList.add("selected");
      panel.replaceChildren(element("ol", {}, ...alternatives(tokens[index])));
    };
    paragraph.replaceChildren(...spans);
    paragraph.tabIndex = 0;
    paragraph.onpointerover = ({ target }) => select(spans.indexOf(target));
    paragraph.onkeydown = (event) => {
      if (!(event.key in STEPS)) return;
      event.preventDefault();
      select(Math.min(Math.max(spans.indexOf(selected) + STEPS[event.key], 0), spans.length - 1));
    };
  }
  return panel;
}
