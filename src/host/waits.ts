// What a person who is asked should know beside the wait itself, and what became of it.

import { textOf } from "../core/content.ts";
import { type Draft, type Event, seqOf, type Waiting } from "../core/events.ts";
import { answerKey } from "../runtime/inbox.ts";
import { Log } from "../runtime/log.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { askAnswered, needsPerson } from "../transcript/asking.ts";
import type { Ask } from "../transcript/items.ts";

export interface DetailedWait extends Waiting {
  /** When it began to wait, in milliseconds since 1970. */
  since: number;
  /** The agent that asks, which may be a subagent. */
  agent: string;
  /** The end of what the model wrote as it made the call. */
  said?: string;
}

/** A wait is `withdrawn` when its call ended with no answer, as on an interrupt, or when the session has no such wait. */
export type WaitOutcome = { state: "open" | "withdrawn" } | ({ state: "answered" } & Omit<Ask, "id" | "kind">);

const SAID_LENGTH = 400;

export async function detailedWaits(store: Store, row: SessionRow, waiting: Waiting[]): Promise<DetailedWait[]> {
  if (!waiting.length) return [];
  const root = await new Log(store, row).load();
  return Promise.all(
    waiting.map(async (wait) => {
      // Only a person's waits are worth reading for: a map may have thousands of others.
      const path = needsPerson(wait) ? await pathTo(root, wait.id) : [];
      const { log, opened } = path.at(-1) ?? { log: root };
      const agent = log.state.config?.agent ?? log.row.index.agent;
      const said = opened && (await saidBefore(log, opened.data.call));
      return { ...wait, since: opened?.time ?? row.updatedAt, agent, said };
    }),
  );
}

export async function outcomeOf(store: Store, row: SessionRow, id: string): Promise<WaitOutcome> {
  // Read in this order, an answer that is being taken shows in at least one of the two.
  const unread = (await store.inbox(row)).find(({ key }) => key === answerKey(id));
  const path = await pathTo(await new Log(store, row).load(), id);
  if (!path.length) return { state: "withdrawn" };
  // A subagent's wait is answered in the root's log first, but expires in its own.
  for (const { log, opened, wait } of path.toReversed()) {
    for await (const event of log.scan(opened.seq)) {
      if (event.type === "wait.answered" && event.data.wait === wait) return answered(event);
      if (event.type === "call.finished" && event.data.call === opened.data.call) return { state: "withdrawn" };
    }
  }
  return unread ? answered(JSON.parse(unread.body)) : { state: "open" };
}

const answered = (event: Draft<"wait.answered">): WaitOutcome => ({ state: "answered", ...askAnswered(event) });

/** The wait as each session knows it, from this one down to the subagent that asks. */
async function pathTo(log: Log, wait: string): Promise<WaitInLog[]> {
  const [id = "", ...inner] = wait.split(".");
  const opened = /^w[1-9]\d*$/.test(id) && seqOf(id) <= log.state.seq ? await log.at(seqOf(id)) : undefined;
  if (opened?.type !== "wait.opened") return [];
  const child = inner.length ? await log.store.find(log.row.tenant, { name: opened.data.name ?? "" }) : undefined;
  const below =
    child?.parent === log.row.id ? await pathTo(await new Log(log.store, child).load(), inner.join(".")) : [];
  return [{ log, opened, wait }, ...below];
}

interface WaitInLog {
  log: Log;
  opened: Event<"wait.opened">;
  wait: string;
}

/** A reply's calls follow it directly in the log. */
async function saidBefore(log: Log, call: string): Promise<string | undefined> {
  let event = await log.at(seqOf(call));
  if (event.type === "call.requested" && event.data.parent) return saidBefore(log, event.data.parent);
  while (event.type === "call.requested") event = await log.at(event.seq - 1);
  const parts = event.type === "model.replied" && event.data.calls ? event.content : undefined;
  const said = textOf(parts).trim();
  return said.length > SAID_LENGTH ? `…${said.slice(-SAID_LENGTH).toWellFormed()}` : said || undefined;
}
