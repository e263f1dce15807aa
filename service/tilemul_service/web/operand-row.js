// Where one operand of a run comes from.

import { details, field, h, select } from "./dom.js";
import { randomDense } from "./examples.js";
import { FILE_OPTIONS, Options } from "./options.js";
import { Source, prefixed } from "./source.js";

const ORIGINS = [
  ["open", "Open tensor"],
  ["random", "Random"],
  ["file", "File"],
  ["stored", "Stored tensor"],
];

export class OperandRow {
  constructor(name, origin, schemas) {
    this.name = name;
    this.origin = select(origin === "none" ? [["none", "None"], ...ORIGINS] : ORIGINS);
    Object.assign(this.origin, { value: origin, ariaLabel: "from" });
    this.inputs = {
      random: h("input"),
      file: h("input", { type: "file" }),
      stored: h("input", { spellcheck: "false" }),
    };
    this.casts = new Options(schemas.ofOperand(["format", "dtype"]));
    this.casts.controls.format.placeholder = "automatic";
    this.reading = new Options(schemas.ofOperand(FILE_OPTIONS));
    this.howToRead = details("How to read the file", this.reading.row());
    const labels = { random: "size", file: "file", stored: "id" };
    const fields = Object.entries(this.inputs).map(([kind, input]) => [kind, field(labels[kind], input)]);
    const row = h(
      "div.row.fields",
      field("from", this.origin),
      fields.map(([, each]) => each),
      Object.values(this.casts.fields),
      this.howToRead,
    );
    this.element = h("div.operand", { role: "group", "aria-label": `Operand ${name}` }, h("code", name), row);
    const showFields = () => {
      for (const [kind, each] of [...fields, ["file", this.howToRead]]) each.hidden = kind !== this.origin.value;
      for (const each of Object.values(this.casts.fields)) each.hidden = this.origin.value === "none";
    };
    this.origin.addEventListener("input", showFields);
    showFields();
  }

  get isOpenTensor() {
    return this.origin.value === "open";
  }

  /** The shape of a random operand, unless the user types another. */
  suggest(shape) {
    this.inputs.random.placeholder = shape.join("x");
  }

  /** The operand and its fields in a request, or null if it is left out. */
  read(open) {
    const source = this.#source(open);
    return source && { source, fields: { ...source.asGiven(this.name), ...prefixed(this.name, this.casts.values) } };
  }

  #source(open) {
    const { random, file, stored } = this.inputs;
    const lacks = (what) => new Error(`${this.name}: ${what}`);
    switch (this.origin.value) {
      case "open":
        if (!open) throw lacks("no tensor is open; drop a file or pick an example");
        return open;
      case "file":
        if (!file.files.length) throw lacks("choose a file");
        return new Source({ file: file.files[0], options: this.reading.values });
      case "stored":
        if (!stored.value.trim()) throw lacks("give the id of a stored tensor");
        return new Source({ id: stored.value.trim() });
      case "random": {
        const text = random.value.trim() || random.placeholder;
        if (!/^(\d+(\s*[x×,]\s*\d+)*)?$/i.test(text)) throw lacks(`expected sizes such as 512x64, not ${text}`);
        const Elements = open?.description.dtype === "float64" ? Float64Array : Float32Array;
        return new Source({
          file: randomDense(this.name, (text.match(/\d+/g) ?? []).map(Number), Elements),
          isMade: true,
        });
      }
      default:
        return null;
    }
  }
}
