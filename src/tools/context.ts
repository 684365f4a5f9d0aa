import type { Part, PartInput } from "../core/content.ts";
import type { Event } from "../core/events.ts";
import type { OptionNames } from "../core/options.ts";
import { shareInstanceOf } from "../core/package-copies.ts";
import type { Usage } from "../core/usage.ts";
import type { Documents } from "../store/store.ts";
import { checkedParts } from "./parts.ts";
import type { ResourceFactory } from "./resource.ts";

/** Something that a session and its children hold in memory while they run, such as a sandbox. */
export interface Resource {
  /**
   * Called when the session becomes idle or waits. If true, the resource stays open until the next such time, or until
   * the runtime closes.
   */
  keep?(): boolean | Promise<boolean>;
  /** @internal Whether closing it would end work that goes on in the background. */
  hasJobs?(): boolean;
  close(): void | Promise<void>;
}

/** The three things that, together, let an injected prompt steal data. */
export interface Traits {
  /** Reads private data. */
  private?: boolean;
  /** Brings in content that an attacker may have written. */
  untrusted?: boolean;
  /** Sends data out. */
  sends?: boolean;
}

export const TRAITS: OptionNames<Traits> = { private: true, untrusted: true, sends: true };

/** The kinds of content that a session has been exposed to, each with its first source. It is never cleared. */
export interface Taint {
  private?: string;
  untrusted?: string;
}

/** A running session, as tools, guardrails and extensions see it. */
export interface SessionContext<Context = unknown> {
  /** `id` is opaque, safe as a file name, and the same for all of the session's life. */
  readonly session: { name: string; tenant: string; id: string };
  readonly agent: string;
  /** The session that spawned this one. */
  readonly parent?: SessionContext;
  /** Who sent the message behind this turn, if known. */
  readonly user?: string;
  /** What the app sent with the latest message that had a context. A subagent has its parent's. */
  readonly context: Context;
  /** The `seq` of the event that began this turn. */
  readonly turn: number;
  /** How many replies the session has had. */
  readonly steps: number;
  readonly usage: Usage;
  readonly taint: Taint;
  readonly signal: AbortSignal;
  /** The store's documents. Keep to `session.tenant`. */
  readonly documents: Documents;
  /** Where the store is, if it is a file. A tool that lets a model at files must keep it out of reach. */
  readonly storeFile?: string;
  now(): number;
  /** The last value recorded in a namespace. */
  recall<T>(namespace: string): T | undefined;
  /** Records a small JSON value. `recall` has it at once, and the promise resolves when it is on disk. */
  remember(namespace: string, value: unknown, options?: { local?: boolean }): Promise<void>;
  /** Taints the session, for cases that a tool's `traits` cannot know in advance. */
  addTaint(taint: Taint): void;
  /** Tells the model something at its next step. */
  note(text: string): void;
  /** Shows a notice to anyone watching. It is not logged or shown to the model. */
  notice(text: string): void;
  /** @internal Starts a turn with this note, if the last turn completed and a daemon runs the session. */
  wake(note: string): void;
  /** The session's log, after the given `seq`. */
  events(after?: number): Promise<readonly Event[]>;
  /** Made on first use, and shared with the session's parent and children. */
  resource<T extends Resource>(name: string, create: () => T): T;
  /** The value of a `resource()`. It is opened on first use, and closed when the session becomes idle or waits. */
  use<T>(factory: ResourceFactory<T>): Promise<T>;
}

export interface ToolContext<Context = unknown> extends SessionContext<Context> {
  /** The call's id in the log. */
  readonly callId: string;
  /** The same for every attempt at this call, and for no other call anywhere. */
  readonly idempotencyKey: string;
  /** The attempt number, from 1. It increases with each retried error, but not after a crash. */
  readonly attempt: number;
  /** The call is a compensation. A `recovery` function must then check the compensation, not the original call. */
  readonly compensating: boolean;
  /** Streams output to whoever is watching. It is not stored. */
  progress(text: string): void;
  /** Starts the call's timeout again. */
  keepAlive(): void;
  /** Credentials for this session, user and tool, from the function given to `open`. */
  credentials(): Promise<unknown>;
  /**
   * Queues a follow-up call to one of the agent's hidden tools, logged with this call's outcome. The step waits for it.
   */
  follow(tool: { name: string }, input: unknown): void;
  /**
   * Like `follow`, but starts the call at once and resolves when it ends. It does nothing unless a person is present.
   */
  followNow(tool: { name: string }, input: unknown): Promise<void> | undefined;
  /** @internal Whether a person is following this call, and no workflow depends on its result. */
  isAttended(): boolean;
  /**
   * @internal Set if a guardrail will check this call's result: the key of a document that is deleted when the call has
   * ended, for what the log must not hold.
   */
  unscreenedKey(): string | undefined;
  /**
   * Takes the conversation back to just after event `to`, in the commit of this call's outcome. Not for a model's calls.
   * `tokens` is the size that `status` gives until the next reply.
   */
  rewind(to: number, options?: { tokens?: number }): void;
}

/** A result with more than one part, such as text and a file. */
export class Content {
  readonly parts: Part[];

  constructor(parts: Part[]) {
    this.parts = parts;
  }
}
shareInstanceOf(Content, "Content");

/** Makes a tool's result from several parts. A workflow that calls the tool gets its JSON part, or else its text. */
export function content(...parts: PartInput[]): Content {
  return new Content(checkedParts(parts, "result"));
}

/** Throw it from a tool that cannot tell whether its effect happened. The tool's `recovery` then applies. */
export class OutcomeUnknown extends Error {
  override readonly name = "OutcomeUnknown";
}
shareInstanceOf(OutcomeUnknown, "OutcomeUnknown");

/** Throw it from a tool whose effect provably never began. The gateway then tries twice more. */
export class NeverBegan extends Error {
  override readonly name = "NeverBegan";
}
shareInstanceOf(NeverBegan, "NeverBegan");
