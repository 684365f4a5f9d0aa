import { EventSourceParserStream } from "eventsource-parser/stream";
import type { Delta, Event } from "../core/events.ts";
import type { Result, Status } from "../core/result.ts";
import type { Deletion } from "../runtime/deletion/delete.ts";
import type { Schedule } from "../runtime/schedules.ts";
import type { Timing } from "../runtime/timing.ts";
import type { Item } from "../transcript/items.ts";
import type { Approval, SessionApi } from "../transcript/session-api.ts";
import { itemsOf } from "../transcript/transcript.ts";
import { pause, ServerError, type Transport } from "./transport.ts";

/** What a caller may choose for a new session. The operator sets everything else. */
interface RemoteCreateOptions {
  agent?: string;
  workspace?: string;
  readOnly?: boolean;
  /** The end user whose session it is. The sender, by default. */
  owner?: string;
}

interface RemoteSendOptions extends RemoteCreateOptions {
  /** An idempotency key. It is random by default, which makes the client's own retries safe. */
  id?: string;
  /** Waits for the running turn's end, and starts a turn of its own. */
  queue?: boolean;
  /** `data` is base64. */
  images?: { mediaType: string; data: string }[];
  files?: { mediaType: string; data: string; name?: string }[];
  signal?: AbortSignal;
}

interface RemoteEventOptions {
  after?: number;
  /** Of the existing events, only this many of the latest. */
  last?: number;
  /** Waits for more at the log's end, and reconnects when needed, until `signal` aborts. */
  follow?: boolean;
  signal?: AbortSignal;
}

const RECONNECT_MS = 250;
/** A stream that fails this often at one position points to a damaged log, not to the connection. */
const MAX_DISCONNECTS = 8;

export const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** A session on a server. Methods that write resolve once it is on disk, to false if that was a duplicate. */
export class RemoteSession implements SessionApi {
  readonly name: string;
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport, name: string) {
    this.name = name;
    this.#transport = transport;
  }

  /** Sends a message, and waits until its turn ends or has to wait. Aborting only ends the wait. */
  async run(text: string, { id = newId(), ...options }: RemoteSendOptions = {}): Promise<Result> {
    await this.send(text, { ...options, id });
    return this.result({ id, signal: options.signal });
  }

  send(text: string, { id = newId(), signal, ...options }: RemoteSendOptions = {}): Promise<boolean> {
    return this.#post(["messages"], { text, ...options }, id, signal);
  }

  /** Waits until the session is idle or waiting, or until the turn that handled the message with this id ends. */
  result({ id, signal }: { id?: string; signal?: AbortSignal } = {}): Promise<Result> {
    return this.#transport.json("GET", this.#path("result"), { query: { key: id }, waits: true, signal });
  }

  async create(options: RemoteCreateOptions = {}): Promise<void> {
    await this.#transport.json("PUT", this.#path(), { body: options });
  }

  status(): Promise<Status> {
    return this.#transport.json("GET", this.#path());
  }

  steer(text: string, { id = newId() } = {}): Promise<boolean> {
    return this.#post(["steer"], { text }, id);
  }

  async interrupt(): Promise<void> {
    await this.#post(["interrupt"]);
  }

  /** Tries again after an error, and waits for the result. */
  async resume(): Promise<Result> {
    await this.#post(["resume"]);
    return this.result();
  }

  /** Continues a failed workflow from the call that failed, and waits for the result. */
  async retry(): Promise<Result> {
    await this.#post(["retry"]);
    return this.result();
  }

  signal(name: string, value?: unknown, { id = newId() } = {}): Promise<boolean> {
    return this.#post(["signals", name], { value }, id);
  }

  approve(id: string, { scope, input }: Approval = {}): Promise<boolean> {
    return this.#post(["approvals", id], { decision: "approve", scope, input });
  }

  deny(id: string, { reason }: { reason?: string } = {}): Promise<boolean> {
    return this.#post(["approvals", id], { decision: "deny", reason });
  }

  resolve(id: string, how: { outcome: "done" | "retry" | "failed"; output?: unknown }): Promise<boolean> {
    return this.#post(["resolutions", id], how);
  }

  answer(id: string, value: unknown): Promise<boolean> {
    return this.#post(["answers", id], { value });
  }

  /** Sends a message later, once or repeatedly. Setting the same name again replaces it. `at` is ISO 8601. */
  schedule(name: string, text: string, timing: Omit<Timing, "at"> & { at?: string }): Promise<Schedule> {
    return this.#transport.json("PUT", this.#path("schedules", name), { body: { text, ...timing } });
  }

  async fork(name: string, { step }: { step?: number } = {}): Promise<RemoteSession> {
    await this.#post(["fork"], { name, step });
    return new RemoteSession(this.#transport, name);
  }

  /** Deletes the session with all its data. `kept` lists what could not be removed. */
  delete(): Promise<Deletion> {
    return this.#transport.json("DELETE", this.#path());
  }

  async archive(archived = true): Promise<void> {
    await this.#post(["archive"], { archived });
  }

  /** Runs a command in the session's sandbox. `timeout` is in seconds. */
  exec(command: string, { id = newId(), timeout }: { id?: string; timeout?: number } = {}): Promise<Result> {
    return this.#transport.json("POST", this.#path("commands"), { body: { command, timeout }, key: id, waits: true });
  }

  async file(path: string): Promise<Uint8Array> {
    const response = await this.#transport.send("GET", this.#path("files"), { query: { path } });
    return new Uint8Array(await response.arrayBuffer());
  }

  /** The conversation as items, for people. */
  transcript(): Promise<Item[]> {
    return itemsOf(this.events());
  }

  /** The log, with no event missed or repeated across reconnects. With `deltas`, streamed output too. */
  events(options: RemoteEventOptions & { deltas: boolean }): AsyncGenerator<Event | Delta>;
  events(options?: RemoteEventOptions): AsyncGenerator<Event>;
  async *events(options: RemoteEventOptions & { deltas?: boolean } = {}): AsyncGenerator<Event | Delta> {
    const { follow = false, deltas = false, signal } = options;
    let { after, last } = options;
    // No event would tell a follower where to go on after a lost connection, so it asks where the log ends.
    if (last === 0 && follow) {
      for await (const { seq } of this.events({ after, last: 1, signal })) after = seq;
      last = undefined;
    }
    for (let disconnects = 0; !signal?.aborted; await pause(RECONNECT_MS, signal)) {
      let connected = false;
      try {
        const query = { after, last, follow, deltas };
        const response = await this.#transport.send("GET", this.#path("events"), { query, signal });
        connected = true;
        for await (const event of eventsIn(response)) {
          if (event.type !== "delta") [after, last, disconnects] = [event.seq, undefined, 0];
          yield event;
        }
        if (!follow) return;
      } catch (error) {
        if (signal?.aborted) return;
        if (!connected) throw error;
        if (follow || ++disconnects < MAX_DISCONNECTS) continue;
        const message = `The log of ${this.name} breaks off after event ${after ?? 0}. The server's operator can see why.`;
        throw new ServerError(0, "unreachable", message, { cause: error });
      }
    }
  }

  #path(...rest: string[]): string[] {
    return ["sessions", this.name, ...rest];
  }

  async #post(rest: string[], body?: object, key?: string, signal?: AbortSignal): Promise<boolean> {
    const receipt = await this.#transport.json<{ duplicate?: boolean }>("POST", this.#path(...rest), {
      body,
      key,
      signal,
    });
    return !receipt.duplicate;
  }
}

/** Uses a reader, since not every browser can iterate over a stream. */
async function* eventsIn({ body }: Response): AsyncGenerator<Event | Delta> {
  const reader = body?.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream()).getReader();
  try {
    for (let next = await reader?.read(); next?.value; next = await reader?.read()) yield JSON.parse(next.value.data);
  } finally {
    reader?.cancel().catch(() => {});
  }
}
