// A place on the page for one piece of work at a time: its progress, its error or its output.

import { button, fill, h } from "./dom.js";

export class Task {
  #output = h("div.output.stack");
  #running = null;
  #notice = null;
  element = h("div.task.stack", this.#output);

  /** Shows the elements that `work(signal)` gives. It replaces any earlier work, which the server then cancels. */
  async run(label, work) {
    this.#running?.abort();
    const { signal } = (this.#running = new AbortController());
    this.#say(
      h(
        "p.busy",
        { role: "status" },
        label,
        button("Cancel", () => this.#cancel()),
      ),
      true,
    );
    try {
      const output = await work(signal);
      if (!signal.aborted) this.#end(null, output);
    } catch (error) {
      if (!signal.aborted) this.#end(h("p.error", { role: "alert" }, error.message));
    }
  }

  clear() {
    this.#running?.abort();
    this.#end();
  }

  #cancel() {
    this.#running.abort();
    this.#end(null, h("p.muted", "Cancelled."));
  }

  #end(notice, output) {
    this.#say(notice, false);
    fill(this.#output, output);
  }

  #say(notice, isBusy) {
    this.#notice?.remove();
    if ((this.#notice = notice)) this.element.prepend(notice);
    this.element.ariaBusy = isBusy;
  }
}
