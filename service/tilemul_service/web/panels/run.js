// Running a product or an expression, now or as a job.

import { SAFETENSORS, callForFile, submit } from "../api.js";
import { button, field, fill, form, h } from "../dom.js";
import { resultActions } from "../downloads.js";
import { operandsOf, shapesFor } from "../notation.js";
import { OperandRow } from "../operand-row.js";
import { Options } from "../options.js";
import { corner, describeRun } from "../run-report.js";
import { readFile } from "../safetensors.js";
import { sameCall } from "../same-call.js";
import { Source } from "../source.js";
import { Task } from "../task.js";

const MAX_OPERANDS = 17;
const EXPRESSIONS = {
  "Matrix × vector": "y[i] = A[i,j] * x[j]",
  "Sampled product": "C[i,j] = A[i,j] * U[i,k] * V[j,k]",
  "Layer with ReLU": "Y[i,k] = relu(sum[j](A[i,j] * X[j,k]) + b[i])",
  "Row norms": "n[i] = sqrt(sum[j](A[i,j] * A[i,j]))",
};

export function productPanel(page) {
  const runner = new Runner(page, "matmul", (values) => {
    const [a, b] = [
      ["i", "j"],
      ["j", "k"],
    ];
    if (values.transpose_a) a.reverse();
    if (values.transpose_b) b.reverse();
    return new Map([
      ["a", a],
      ["b", b],
      ["c", ["i", "k"]],
    ]);
  });
  return runner.panel(
    "Multiply",
    h("p.muted", h("code", "alpha · a @ b + beta · c"), ". Give an operand a format to pin its kernel."),
  );
}

export function expressionPanel(page) {
  const input = h("input.code", {
    value: EXPRESSIONS["Sampled product"],
    required: true,
    spellcheck: "false",
    autocapitalize: "off",
  });
  const runner = new Runner(
    page,
    "evaluate",
    () => operandsOf(input.value),
    () => ({ expression: input.value }),
  );
  const example = ([title, expression]) =>
    button(title, () => {
      input.value = expression;
      runner.arrange();
    });
  return runner.panel("Evaluate", field("Expression", input), h("div.row", Object.entries(EXPRESSIONS).map(example)));
}

class Runner {
  #task = new Task();
  #list = h("div.operands");
  #known = new Map(); // A row keeps its settings while its name is being retyped.
  #rows = [];

  /** `operands` gives each operand's subscripts from the options, and `leading` the fields that come before them. */
  constructor(page, operation, operands, leading = () => ({})) {
    Object.assign(this, { page, operation, operands, leading });
    this.options = new Options(page.schemas.of(operation, ["expression"]));
  }

  panel(title, ...introduction) {
    const buttons = [h("button.primary", "Run"), h("button", { value: "job" }, "Run as a job")];
    const start = (event) => this.#run(event.submitter?.value === "job");
    const controls = form(start, introduction, this.#list, this.options.layout(["repeats", "verify"], buttons));
    controls.addEventListener("input", () => this.arrange());
    const update = () => {
      this.#task.clear();
      this.arrange();
    };
    return { title, uses: ["source"], content: [controls, this.#task.element], update };
  }

  arrange() {
    const operands = this.operands(this.options.values);
    const rows = [...operands.keys()].slice(0, MAX_OPERANDS).map((name, at) => {
      const origin = this.operation === "matmul" && name === "c" ? "none" : at ? "random" : "open";
      const key = `${origin} ${name}`;
      if (!this.#known.has(key)) this.#known.set(key, new OperandRow(name, origin, this.page.schemas));
      return this.#known.get(key);
    });
    if (rows.length !== this.#rows.length || rows.some((row, at) => row !== this.#rows[at])) {
      fill(
        this.#list,
        rows.map((row) => row.element),
      );
    }
    this.#rows = rows;
    const shape = this.page.state.source?.description.shape;
    const fitted = (name) => (this.operation === "matmul" ? asMatrix(shape, name) : shape);
    const known = rows.filter((row) => shape && row.isOpenTensor).map(({ name }) => [name, fitted(name)]);
    const shapes = shapesFor(operands, known);
    for (const row of rows) row.suggest(shapes.get(row.name));
  }

  #run(isJob) {
    const { operation, page } = this;
    return this.#task.run(isJob ? "Submitting…" : "Running…", async (signal) => {
      const operands = this.#rows.map((row) => row.read(page.state.source)).filter(Boolean);
      const fields = Object.assign(this.leading(), ...operands.map((operand) => operand.fields), this.options.values);
      if (isJob) return page.showJob(await submit(operation, fields, signal));
      const { blob } = await callForFile(operation, fields, SAFETENSORS, signal).catch((problem) => {
        const blamed = this.#rows.find((row) => row.name === problem.field);
        if (blamed) blamed.howToRead.open = true;
        throw problem;
      });
      const file = await readFile(blob);
      const result = new Source({
        file: new File([blob], "result.safetensors"),
        isMade: true,
        description: file.report.result,
      });
      return [
        describeRun(file.report),
        await corner(file),
        resultActions(result, page.open),
        sameCall(
          operation,
          fields,
          operands.map((operand) => operand.source),
        ),
      ];
    });
  }
}

/** The matrix that matmul sees in a vector or a batch. */
function asMatrix(shape, name) {
  if (shape.length > 1) return shape.slice(-2);
  return name === "b" ? [shape[0], 1] : [1, shape[0]];
}
