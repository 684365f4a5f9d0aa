import { setTimeout as delay } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { type Part, type PartInput, textOf } from "../../core/content.ts";
import { decide } from "../../core/decide.ts";
import { isWork } from "../../core/effects.ts";
import { PerdureError } from "../../core/errors.ts";
import type { Waiting } from "../../core/events.ts";
import { openWaits } from "../../core/status.ts";
import { isEndUser } from "../../host/caller.ts";
import type { Host } from "../../host/host.ts";
import type { HostSession } from "../../host/session.ts";
import { checkedParts } from "../../tools/parts.ts";
import { needsPerson } from "../../transcript/asking.ts";
import { type Block, ChatTranscript, isFile, type Round, type RoundStatus } from "../../transcript/chat.ts";
import { describeCall, type MessageItem } from "../../transcript/items.ts";

/** A wait that this caller may answer, with the call that a page shows it on. */
export type AnswerableWait = Waiting & { call: string };

/** A response's current state. */
export interface ResponseView {
  round: Round;
  blocks: Block[];
  /** It is `waiting` while only a person can move it on. */
  status: RoundStatus | "waiting";
  asks: AnswerableWait[];
  /** It waits, and for nothing that this caller may answer, here or in an earlier response. */
  waitsForOthers?: boolean;
}

/** How long a reader waits for a message that is still in the inbox, as it is while guardrails check it. */
const INBOX = { pollMs: 50, tries: 100 };

const EDITED = /~edit\d+$/;

export const MessageId = z.string().min(1).max(256);

/** A page keeps a message's id when it is edited, and the log takes an id once, so an edit's has a suffix. */
export const pageIdOf = ({ sentAs, id }: MessageItem) => sentAs?.replace(EDITED, "") ?? id;

/** A session as one request of a chat page uses it. Of the page's history, only the newest message is ever read. */
export class Thread {
  readonly chat = new ChatTranscript();
  readonly session: HostSession;
  readonly #host: Host;
  /** Whether the log shows what this request wrote. Until then it would give the response from before. */
  #isCurrent = () => true;

  private constructor(host: Host, name: string) {
    this.#host = host;
    this.session = host.session(name);
  }

  static async open(host: Host, name: string): Promise<Thread> {
    const thread = new Thread(host, name);
    if (await thread.session.exists()) await thread.#catchUp();
    return thread;
  }

  /** For a page that has just loaded, whose last message may not have reached the log. */
  async settled(): Promise<this> {
    for (let tries = 0; tries < INBOX.tries && (await this.session.exists()); tries++) {
      const { state, error } = await this.session.status();
      await this.#catchUp();
      if (this.chat.transcript.state.turn || state === "idle" || error) break;
      await delay(INBOX.pollMs);
    }
    return this;
  }

  find(id: string): Round | undefined {
    return this.chat.rounds.findLast(({ message }) => pageIdOf(message) === id);
  }

  /** The response that is under way, or else the last. */
  get latest(): Round | undefined {
    const { rounds } = this.chat;
    return rounds.find((round) => this.chat.statusOf(round) === "running") ?? rounds.at(-1);
  }

  /** A message that is known is not sent again. */
  async send(id: string, parts: PartInput[], agent?: string): Promise<void> {
    if (this.find(id)) return;
    if (EDITED.test(id)) throw new PerdureError("invalid-message", `The id ${id} ends as an edit's does. Use another.`);
    if (this.chat.takenBack.some(({ sentAs }) => sentAs === id)) {
      throw new PerdureError("no-message", `The message ${id} was taken back. Send it with a new id.`);
    }
    // Validate first, so that an invalid message creates no empty session.
    await this.session.send(checked(parts), { id, agent });
  }

  /** Takes back a message and all after it, and sends these parts in its place. */
  async edit({ message }: Round, parts: PartInput[]): Promise<void> {
    const id = pageIdOf(message);
    // Validate first, so that an invalid message rewinds nothing.
    if (isDeepStrictEqual(comparableContent(message.parts), comparableContent(checked(parts)))) return;
    await this.#rewind(id, ({ seq }) => ({ to: seq - 1 }));
    const sentAs = `${id}~edit${this.chat.transcript.state.seq}`;
    await this.session.send(parts, { id: sentAs });
    this.#isCurrent = () => this.find(id)?.message.sentAs === sentAs;
  }

  /** Has the answer written again. The calls that led to it stay, so that none is made twice. */
  async regenerate(round: Round): Promise<void> {
    const { chat } = this;
    const id = pageIdOf(round.message);
    if (round.blocked) return;
    const isStalled = chat.transcript.stalled && round.turn === chat.transcript.turn;
    if (isStalled) await this.session.retry();
    else {
      await this.#rewind(id, ({ items, seq }) => {
        const after = items.slice(items.findLastIndex(({ item }) => item.kind === "call") + 1);
        const next = chat.rounds.find((later) => later.seq > seq)?.seq ?? chat.transcript.state.seq + 1;
        return { to: after.find(({ item }) => item.kind === "step")?.seq ?? next - 1, again: true };
      });
    }
    const before = chat.turnChanges;
    this.#isCurrent = () => chat.turnChanges > before;
  }

  openWait(id: string): Waiting | undefined {
    return openWaits(this.chat.transcript.state).find((wait) => wait.id === id);
  }

  async view(round: Round): Promise<ResponseView> {
    const view: ResponseView = {
      round,
      blocks: this.chat.blocksOf(round),
      status: this.chat.statusOf(round),
      asks: [],
    };
    const { state } = this.chat.transcript;
    const open = view.status === "running" ? openWaits(state).filter(needsPerson) : [];
    if (!open.length || decide(state, state.time).some(isWork)) return view;
    // The status has the inputs, and leaves out what has an answer in the inbox.
    const waiting = (await this.session.status()).waiting.filter(({ id }) => open.some((wait) => wait.id === id));
    if (waiting.length < open.length) return view;
    const asks = waiting.filter((wait) => this.#mayAnswer(wait)).map((wait) => ({ ...wait, call: this.callOf(wait) }));
    return {
      ...view,
      status: "waiting",
      waitsForOthers: !asks.length,
      asks: asks.filter(({ call }) => view.blocks.some(({ id }) => id === call)),
    };
  }

  /** The response to a message, now and after each change. It throws if the signal aborts. */
  async *follow(id: string, signal: AbortSignal): AsyncGenerator<ResponseView> {
    const after = this.chat.transcript.state.seq;
    const events = this.session.events({ after, follow: true, deltas: true, signal });
    let seen: Round | undefined;
    try {
      for (;;) {
        const round = this.#isCurrent() ? this.find(id) : undefined;
        if (round) yield await this.view(round);
        // Another page has edited an earlier message.
        else if (seen) yield { round: seen, blocks: [], status: "stopped", asks: [] };
        seen = round;
        const { done, value } = await events.next();
        if (done) throw new PerdureError("closed", "The server is closing, or the sign-in has expired. Resume.");
        this.chat.take(value);
      }
    } finally {
      await events.return(undefined);
    }
  }

  async #catchUp(): Promise<void> {
    for await (const event of this.session.events({ after: this.chat.transcript.state.seq })) this.chat.take(event);
  }

  /** Stops the turn, and rewinds the conversation. The calls' effects remain, so the model is told about them. */
  async #rewind(id: string, place: (round: Round) => { to: number; again?: true }): Promise<void> {
    if (this.chat.transcript.state.turn) {
      await this.session.interrupt();
      await this.session.result();
      await this.#catchUp();
    }
    const round = this.find(id);
    if (!round || round.message.queued || round.message.order) {
      throw new PerdureError("no-message", `The agent has no answer to ${id} to take back. Send a new message.`);
    }
    const { to, again } = place(round);
    const made = this.chat.rounds
      .flatMap(({ items }) => items.flatMap(({ item, seq }) => (seq > to && item.kind === "call" ? item : [])))
      .filter(({ parent, status }) => !parent && status !== "denied" && status !== "cancelled")
      .map(({ tool, input, status }) => `- ${describeCall(tool, input).slice(0, 500)} (${status})`);
    const note = made.length ? [REWIND_NOTE, ...made].join("\n") : undefined;
    await this.session.rewind(to, { note, again });
  }

  #mayAnswer({ kind, approver }: Waiting): boolean {
    const { caller } = this.#host;
    return kind !== "unknown-outcome" && (isEndUser(caller) ? approver === "user" : caller.scopes.includes("approve"));
  }

  /** The model's own call that a wait holds up, however deep in a workflow or a subagent it is. */
  callOf({ id }: Waiting): string {
    const { calls } = this.chat.transcript.state;
    let call = Object.values(calls).find(({ wait }) => wait?.id === id.split(".")[0]);
    while (call?.parent) call = calls[call.parent];
    return call?.id ?? id;
  }
}

const REWIND_NOTE =
  "The user took back a later part of this conversation. These calls were made in it, and what they did still stands:";

const comparableContent = (parts: Part[]) => [textOf(parts), parts.filter(isFile).map(({ data }) => data)];

function checked(given: PartInput[]): Part[] {
  const parts = checkedParts(given, "message");
  if (textOf(parts).trim() || parts.some(isFile)) return parts;
  throw new PerdureError("invalid-message", "The message is empty. Give some text.");
}
