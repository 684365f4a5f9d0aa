import type { Commit, PlacedDelta } from "./store.ts";

/** How many characters of a running call's output a late viewer gets. */
const OUTPUT_KEPT = 16_000;

let streams = 0;
const PROCESS = Math.random().toString(36).slice(2, 8);

/** What one session has streamed that no event holds yet: the reply so far, and the end of each call's output. */
export class LiveOutput {
  /** Each stream's whole text so far, as a single delta. */
  readonly #kept = new Map<string, PlacedDelta & { stream: string; at: number }>();

  /** Returns the delta with its position in its stream, so that a reader can detect a gap or a repeat. */
  add(delta: PlacedDelta): PlacedDelta {
    const { kind, text } = delta;
    const key = kind + ("call" in delta ? delta.call : "index" in delta ? delta.index : "");
    for (const [known, kept] of this.#kept) {
      // A notice stands until the reply makes progress.
      if (kind !== "output" && kept.kind !== "output" && (kind === "reset" || kept.kind === "notice")) {
        this.#kept.delete(known);
      }
    }
    const last = this.#kept.get(key) ?? { stream: `${PROCESS}${streams++}`, at: 0, text: "" };
    const whole = last.text + text;
    const dropped = kind === "output" ? Math.max(0, whole.length - OUTPUT_KEPT) : 0;
    const { stream, at } = last;
    this.#kept.set(key, { ...delta, stream, at: at + dropped, text: dropped ? whole.slice(dropped) : whole });
    return { ...delta, stream, at: at + last.text.length };
  }

  /** Drops the output that these events supersede. Returns true if none is left. */
  settle({ events, release }: Pick<Commit, "events" | "release">): boolean {
    if (release || events.some(({ type }) => /^(model\.|turn\.ended|run\.failed)/.test(type))) return true;
    for (const { type, data } of events)
      if (type === "call.finished") this.#kept.delete(`output${JSON.parse(data).call}`);
    return false;
  }

  soFar() {
    return [...this.#kept.values()].map((delta) => ({ ...delta, replayed: true as const }));
  }
}
