import type { PartInput } from "../core/content.ts";
import type { Delta, Event } from "../core/events.ts";
import type { Result, Status } from "../core/result.ts";
import type { Item } from "./items.ts";

export interface EventOptions {
  /** Only events with a greater `seq`. */
  after?: number;
  /** Of the existing events, only this many of the latest. */
  last?: number;
  /** Waits for more at the log's end, until `signal` aborts. */
  follow?: boolean;
  /** Also gives output as it is made. */
  deltas?: boolean;
  /** With `follow`: a person is there to answer, so a running call may wait for them. */
  attended?: boolean;
  signal?: AbortSignal;
}

export interface DriveOptions {
  /** Aborting it interrupts the turn. */
  signal?: AbortSignal;
  /** Receives the session's deltas, and its events once they are on disk. */
  onEvent?(event: Event | Delta): void;
  /** Receives the same for its subagents. */
  onChildEvent?(event: Event | Delta, session: string): void;
}

export type MessageInput = string | PartInput[];

export interface Approval {
  scope?: "once" | "session";
  /** Runs the call with this in place of its input. The schema, the guardrails and the rules check it again. */
  input?: unknown;
}

export interface Resolution {
  outcome: "done" | "retry" | "failed";
  output?: unknown;
}

/**
 * What can be done with a session, wherever it runs: in this process, behind a host's checks, in the daemon, or on a
 * server. A method that writes resolves once that is on disk, to false if it was a duplicate or a second answer.
 */
export interface SessionApi<Input = string> {
  readonly name: string;
  send(input: Input, options?: { id?: string; queue?: boolean }): Promise<boolean>;
  steer(text: string, options?: { id?: string }): Promise<boolean>;
  interrupt(): Promise<void>;
  signal(name: string, value?: unknown, options?: { id?: string }): Promise<boolean>;
  approve(id: string, options?: Approval): Promise<boolean>;
  deny(id: string, options?: { reason?: string }): Promise<boolean>;
  resolve(id: string, how: Resolution): Promise<boolean>;
  answer(id: string, value: unknown): Promise<boolean>;
  /** Continues any unfinished work, and waits for the result. */
  resume(): Promise<Result>;
  status(): Promise<Status>;
  transcript(): Promise<Item[]>;
  events(options: EventOptions & { deltas: boolean }): AsyncGenerator<Event | Delta>;
  events(options?: Omit<EventOptions, "deltas">): AsyncGenerator<Event>;
}

/** A session's whole log. */
export async function eventsOf(session: { events(): AsyncIterable<Event> }): Promise<Event[]> {
  const events: Event[] = [];
  for await (const event of session.events()) events.push(event);
  return events;
}
