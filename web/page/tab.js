// The page's end of the line to Python: commands out, events in. See tunetab/tab/.

export class Tab {
  #worker;
  #listeners = new Map();
  ready = false;

  start() {
    this.dispatch({ type: "progress", area: "page", label: "Starting Python in this tab" });
    this.#worker = new Worker(new URL("../worker.js", import.meta.url), { type: "module" });
    this.#worker.onmessage = ({ data }) => this.dispatch(JSON.parse(data.json), data.buffer);
    this.#worker.onerror = (error) => {
      const cause = error.message || "a part of the page did not load";
      const message =
        "Tunetab could not run in this tab. Check that the tunetab command is still running, " +
        `then reload. Saved runs are safe.\nCause: ${cause}`;
      this.dispatch({ type: "idle", area: "page" });
      this.dispatch({ type: "notice", area: "page", level: "error", message });
    };
  }

  /** Calls `listener(event, buffer)` for each event of that type. */
  on(type, listener) {
    this.#listeners.set(type, [...(this.#listeners.get(type) ?? []), listener]);
  }

  send(type, fields = {}, buffer = undefined) {
    const json = JSON.stringify({ type, ...fields });
    this.#worker.postMessage({ json, buffer }, buffer ? [buffer] : []);
  }

  dispatch(event, buffer) {
    this.ready ||= event.type === "ready";
    for (const listener of this.#listeners.get(event.type) ?? []) listener(event, buffer);
  }
}
