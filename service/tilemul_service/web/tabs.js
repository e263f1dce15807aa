// The views. Only the one that is showing does any work.
//
// A panel has a `title`, `content`, and `update(state)`, which is called when a part of the state that it `uses` has
// changed. One with `clear` needs an open tensor, and is cleared when that goes. One that `isLive` is always updated.

import { button, byId, h } from "./dom.js";

export class Tabs {
  #views;
  #current;

  constructor(panels, state) {
    this.state = state;
    this.#views = panels.map((panel, at) => {
      const name = panel.title.toLowerCase();
      const tab = button(panel.title, () => this.show(name), {
        role: "tab",
        id: `tab-${name}`,
        "aria-controls": `panel-${name}`,
      });
      tab.addEventListener("keydown", (event) => {
        const next = { ArrowLeft: at - 1, ArrowRight: (at + 1) % panels.length, Home: 0, End: -1 }[event.key];
        if (next === undefined) return;
        event.preventDefault();
        this.show(this.#views.at(next).name, { focus: true });
      });
      const [content, waiting] = [h("div.stack", panel.content), h("p.muted", "No tensor is open yet.")];
      const element = h("div", { role: "tabpanel", id: `panel-${name}`, "aria-labelledby": tab.id }, waiting, content);
      byId("tabs").append(tab);
      byId("workbench").append(element);
      return { name, panel, tab, element, content, waiting, seen: null };
    });
    addEventListener("hashchange", () => this.show(location.hash.slice(1)));
    byId("workbench").hidden = false;
    this.show(location.hash.slice(1));
  }

  show(name, { focus = false } = {}) {
    this.#current = this.#views.find((view) => view.name === name) ?? this.#views[0];
    for (const view of this.#views) {
      const isShown = view === this.#current;
      Object.assign(view.tab, { ariaSelected: isShown, tabIndex: isShown ? 0 : -1 });
      view.element.hidden = !isShown;
    }
    if (focus) this.#current.tab.focus();
    if (name) history.replaceState(null, "", `#${this.#current.name}`);
    byId("tile-shape").hidden = !this.#current.panel.uses.includes("tile");
    this.refresh();
  }

  refresh() {
    for (const view of this.#views) {
      const { panel } = view;
      const isWaiting = Boolean(panel.clear) && !this.state.source;
      [view.content.hidden, view.waiting.hidden] = [isWaiting, !isWaiting];
      const used = panel.uses.map((part) => this.state[part]);
      if (isWaiting) {
        panel.clear();
        view.seen = null;
      } else if (
        view === this.#current &&
        (panel.isLive || !view.seen || used.some((part, at) => part !== view.seen[at]))
      ) {
        view.seen = used;
        panel.update(this.state);
      }
    }
  }
}
