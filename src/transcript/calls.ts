import { dataOf, type Part, text, textOf } from "../core/content.ts";
import { callId, type Event, type Waiting, waitId } from "../core/events.ts";
import { askAnswered, needsPerson } from "./asking.ts";
import type { CallChange, CallItem } from "./items.ts";

/** The calls that have no outcome yet, and what each event does to them. */
export class Calls {
  readonly open = new Map<string, CallItem>();
  /** Inputs and outcomes that a later event refers to, by `seq`. */
  readonly #contents = new Map<number | undefined, Part[] | undefined>();
  /** The call of each open wait. */
  readonly #waits = new Map<string, CallItem>();

  /** `draft` is the id under which the model streamed its input. */
  request({ seq, data, content }: Event<"call.requested">, draft?: string): CallItem {
    const { kind: callKind, name: tool, parent, follows, order } = data;
    const input = dataOf(content ?? this.#contents.get(order));
    this.#contents.delete(order);
    const known = { id: callId(seq), callKind, tool, input, parent, follows, draft };
    const item: CallItem = { kind: "call", ...known, status: "waiting", asks: [], result: [] };
    this.open.set(item.id, item);
    return item;
  }

  /** Gives the call that the event changed, and how, if that is worth showing. */
  take(event: Event): [CallItem, CallChange | "finished"] | undefined {
    if (/^(order\.received|call\.returned|call\.lost|wait\.answered|signal\.received)$/.test(event.type)) {
      this.#contents.set(event.seq, event.content);
    }
    if (event.type === "wait.answered") return this.#answered(event);
    const item = "call" in event.data ? this.open.get(event.data.call) : undefined;
    if (!item) return undefined;
    switch (event.type) {
      case "call.reviewed":
        if (event.content) item.input = dataOf(event.content);
        return undefined;
      case "call.started":
        item.recovery = event.data.checking && "checking";
        return this.#run(item);
      case "call.detached":
        item.background = true;
        return [item, "running"];
      case "call.lost":
        item.recovery = "lost";
        return [item, "recovery"];
      case "call.reset":
        item.recovery = "not-done";
        return [item, "recovery"];
      case "wait.opened": {
        const { kind, name = "", reason } = event.data;
        const wait = { id: waitId(event.seq), kind, reason };
        this.#waits.set(wait.id, item);
        if (kind === "child") item.child = { session: name, items: [] };
        else item.preview = textOf(event.content) || undefined;
        return ask(item, wait) ? [item, "asked"] : this.#run(item);
      }
      case "child.reported": {
        const [through] = [...this.#waits].findLast(([, call]) => call === item) ?? [];
        const asked = event.data.waiting.filter((wait) => ask(item, { ...wait, id: `${through}.${wait.id}` }));
        return asked.length ? [item, "asked"] : undefined;
      }
      case "call.finished":
        item.status = event.data.status;
        item.result = readable(item, event.content ?? this.#contents.get(event.data.from) ?? []);
        item.endedAt = event.time;
        item.output = undefined;
        this.#contents.delete(event.data.from);
        this.open.delete(item.id);
        return [item, "finished"];
      default:
        return undefined;
    }
  }

  clear(): void {
    this.open.clear();
    this.#waits.clear();
  }

  #run(item: CallItem): [CallItem, CallChange] {
    const allowed = item.status === "waiting" && item.asks.length > 0;
    item.status = "running";
    return [item, allowed ? "allowed" : "running"];
  }

  /** An id such as `w12.w7` names a wait of the subagent that `w12` waits for. */
  #answered(event: Event<"wait.answered">): [CallItem, CallChange] | undefined {
    const { wait } = event.data;
    const item = this.#waits.get(wait.split(".")[0] ?? "");
    const asked = item?.asks.find(({ id }) => id === wait);
    if (!item || !asked) return undefined;
    Object.assign(asked, askAnswered(event));
    return [item, "answered"];
  }
}

/** A check gives its workflow `{ passed, output }`. A person is shown it as the command that it was. */
function readable({ tool, parent }: CallItem, result: Part[]): Part[] {
  const { output } = Object(tool === "bash" && parent && dataOf(result));
  return typeof output === "string" ? result.map((part) => (part.type === "json" ? text(output) : part)) : result;
}

/** Notes what a person is asked. Says whether that is new. */
function ask({ asks }: CallItem, wait: Waiting): boolean {
  const { id, kind, reason } = wait;
  return needsPerson(wait) && !asks.some((known) => known.id === id) && asks.push({ id, kind, reason }) > 0;
}
