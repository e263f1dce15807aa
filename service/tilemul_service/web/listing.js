// A table of what the server lists a page at a time.

import { json } from "./api.js";
import { button, h, table } from "./dom.js";
import { Task } from "./task.js";

const PAGE = 50;

export class Listing {
  #task = new Task();
  #acting = new Task();

  /** `row` makes an item's row. `empty` is said when there are none. */
  constructor(title, path, headings, row, empty) {
    Object.assign(this, { path, headings, row, empty });
    this.heading = h("h2", { tabindex: -1 }, title);
    const top = h(
      "div.row.spread",
      this.heading,
      button("Refresh", () => this.load()),
    );
    this.element = h("section.stack.listing", { "aria-label": title }, top, this.#acting.element, this.#task.element);
  }

  /** `first` gives the items to show before the server's own first ones. */
  first = async () => [];

  load() {
    return this.#task.run("Listing…", async (signal) => {
      const [list, shown] = [table(this.headings, []), new Set()];
      const add = (items) => {
        const fresh = items.filter(({ id }) => !shown.has(id) && shown.add(id));
        list.querySelector("tbody").append(...fresh.map(this.row));
      };
      let after = "";
      const addPage = async () => {
        const page = await json(`${this.path}?limit=${PAGE}&after=${after}`, { signal });
        add(page.items);
        more.hidden = !(after = page.next ?? "");
      };
      const more = button("Show more", () => this.act("Listing…", addPage));
      add(await this.first(signal));
      await addPage();
      return shown.size ? [list, h("div.row", more)] : h("p.muted", this.empty);
    });
  }

  /** Work on an item, whose failure leaves the table in place. */
  act(label, work) {
    return this.#acting.run(label, async (signal) => void (await work(signal)));
  }
}
