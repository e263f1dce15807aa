// Figures and bar charts, as lists that a screen reader can follow.

import { h } from "./dom.js";
import { brief, counted } from "./text.js";

/** Each item is a name, a value and a remark. */
export function figures(...items) {
  const item = ([name, value, remark]) => h("div", h("dt", name), h("dd.value", value), h("dd.muted", remark));
  return h("dl.figures", items.filter(Boolean).map(item));
}

/** Each item has a `name`, a `length`, its `value` in words, and perhaps a `remark` and a `style`: best or plain. */
export function bars(label, items) {
  const longest = Math.max(...items.map((item) => item.length)) || 1;
  const bar = ({ name, length, value, remark, style }) =>
    h(
      "li",
      { class: style },
      h("span", name),
      h("i", { "--share": length / longest }),
      h("strong", value),
      h("span.muted", remark),
    );
  return h("ol.bars", { "aria-label": label }, items.map(bar));
}

export function fillHistogram(tiles) {
  const tallest = Math.max(...tiles, 1);
  const column = (number, tenth) => {
    const title = `${counted(number, "tile")} over ${10 * tenth}% and up to ${10 * tenth + 10}% full`;
    const share = number && Math.max(number / tallest, 0.015);
    return h("li", { title, "aria-label": title }, number > 0 && brief(number), h("i", { "--share": share }));
  };
  return h(
    "div.chart",
    h("h3", "How full the non-zero tiles are"),
    h("ol.histogram", { "aria-label": "Fill histogram" }, tiles.map(column)),
    h(
      "div.row.spread.muted",
      { "aria-hidden": "true" },
      ["0%", "50%", "100%"].map((tick) => h("span", tick)),
    ),
  );
}
