// A tensor that the page can send: a file that the browser holds, or a stored tensor's id.

import { SAFETENSORS, call, callForFile } from "./api.js";

const COPY_ABOVE_BYTES = 1 << 20;

export const prefixed = (operand, options) =>
  Object.fromEntries(Object.entries(options).map(([name, value]) => [`${operand}_${name}`, value]));

export class Source {
  #copy = null;

  /** `options` say how to read the file. `isMade` marks a file that is not on the user's disk. */
  constructor({ file, id, options = {}, isMade = false, description }) {
    Object.assign(this, { file, id, options, isMade, description });
    this.name = file?.name ?? `Stored tensor ${id.slice(0, 12)}`;
    this.stem = file?.name.replace(/(?<=.)\.\w+(\.gz)?$/, "") ?? id.slice(0, 12);
  }

  /** Has the server read it. A large file comes back as plain arrays, so that it is parsed or unpacked only once. */
  async describe(signal) {
    let report;
    if (this.file?.size > COPY_ABOVE_BYTES && !this.file.name.endsWith(".npy")) {
      const fields = { ...this.asGiven("a"), keep_zeros: true };
      ({ blob: this.#copy, report } = await callForFile("convert", fields, SAFETENSORS, signal));
    } else {
      ({ report } = await call("convert", { ...this.asGiven("a"), output: "none" }, signal));
    }
    this.description = report.operands.a;
  }

  /** The fields that make it this operand, as a user would write them. */
  asGiven(operand) {
    return this.file ? { [operand]: this.file, ...prefixed(operand, this.options) } : { [operand]: this.id };
  }

  /** The fields that get it to the server soonest. */
  as(operand) {
    return this.#copy ? { [operand]: this.#copy } : this.asGiven(operand);
  }

  async store(signal) {
    return (await call("tensors", this.as("a"), signal)).id;
  }
}
