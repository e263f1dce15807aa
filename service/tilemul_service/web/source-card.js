// The open tensor: what it is, or what the server must know before it can read the file.

import { call } from "./api.js";
import { button, byId, cells, details, fill, form, h, table } from "./dom.js";
import { FILE_OPTIONS, Options } from "./options.js";
import { Source } from "./source.js";
import { Task } from "./task.js";
import { bytes, percent, sizes, summary } from "./text.js";

const KINDS = [
  ["table", "A table", "Each line is a row of a dense matrix."],
  ["edges", "An edge list", "Each line is: row, column, and perhaps a value."],
  ["tns", "A FROSTT tensor", "Each line is: an index for each dimension, and a value."],
  ["smtx", "A DLMC matrix", "Three lines: sizes, row offsets and columns."],
];

export class SourceCard {
  #task = new Task();
  #storing = new Task();
  #members = new WeakMap();

  /** `onChange` gets each tensor that has been read, and null while there is none. */
  constructor(schemas, onChange) {
    Object.assign(this, { schemas, onChange });
  }

  open(source) {
    const card = byId("source");
    const hadFocus = card.contains(document.activeElement);
    const member = source.options.member;
    const title = h("h2", { tabindex: -1 }, source.name, member != null && ` › ${member}`);
    const actions = h("div.row");
    this.#task.clear();
    this.#storing.clear();
    const reading = source.file && !source.isMade && this.#readingOptions(source);
    fill(card, h("div.row.spread", h("div", title), actions), this.#task.element, this.#storing.element, reading);
    card.hidden = false;
    if (hadFocus) title.focus({ preventScroll: true });
    this.onChange(null);
    return this.#task.run("Reading…", async (signal) => {
      try {
        await source.describe(signal);
      } catch (problem) {
        if (signal.aborted) throw problem;
        return this.#leadOn(source, problem, reading, signal);
      }
      signal.throwIfAborted();
      const others = this.#members.has(source.file) && button("Other tensors", () => this.#reopen(source, {}));
      fill(actions, others, source.file && button("Store on the server", () => this.#store(source)));
      title.after(h("p.muted", summary(source.description), source.file && ` · ${bytes(source.file.size)}`));
      this.onChange(source);
    });
  }

  #reopen({ file }, options) {
    return this.open(new Source({ file, options }));
  }

  #store(source) {
    return this.#storing.run("Storing…", async (signal) => {
      const id = await source.store(signal);
      this.onChange(source); // The list of stored tensors may be showing.
      const use = button("Open the stored tensor", () => this.open(new Source({ id })));
      return h("div.row", { role: "status" }, h("span.muted", "Stored as ", h("code", id)), use);
    });
  }

  #readingOptions(source) {
    const options = new Options(this.schemas.ofOperand(FILE_OPTIONS));
    for (const [name, value] of Object.entries(source.options)) options.controls[name].value = value;
    const row = options.row(FILE_OPTIONS, h("button", "Read again"));
    return details(
      "How to read the file",
      form(() => this.#reopen(source, options.values), row),
    );
  }

  async #leadOn(source, problem, reading, signal) {
    if (problem.code === "unknown-file" && problem.message.includes("holds bare numbers")) return this.#kinds(source);
    if (/name one with this operand's member option|the file has no member/.test(problem.message)) {
      // Without a list, the server's message still names the members.
      const list = await this.#memberList(source, signal).catch(() => null);
      if (list) return [source.options.member != null && h("p.error", { role: "alert" }, problem.message), list];
      reading.open = true;
    }
    throw problem;
  }

  #kinds(source) {
    const choice = ([kind, title, meaning]) =>
      button([h("strong", title), h("span.muted", meaning)], () => this.#reopen(source, { ...source.options, kind }));
    return [h("p", "This file holds bare numbers. What are they?"), h("div.kinds", KINDS.map(choice))];
  }

  async #memberList(source, signal) {
    const { file } = source;
    if (!this.#members.has(file)) {
      const { members } = await call("tiles", { a: file, a_member: "*", output: "none" }, signal);
      this.#members.set(file, Object.entries(members));
    }
    const rows = this.#members.get(file).map(([member, { report }]) => {
      const { shape, dtype, sparsity, density, tiles } = report.operands.a;
      const name = button(member, () => this.#reopen(source, { member }));
      return h(
        "tr",
        cells(name, sizes(shape), dtype, percent(sparsity, density), percent(tiles.sparsity, tiles.density)),
      );
    });
    const headings = ["Name", "Shape", "Type", "Sparsity", "Zero 16 × 16 tiles"];
    return [h("p", `This file holds ${rows.length} tensors. Pick one.`), table(headings, rows)];
  }
}
