// Every session in brief, for a list that stays current.

import { setTimeout as delay, setImmediate as nextTick } from "node:timers/promises";
import { textOf } from "../core/content.ts";
import { codeOf, toProblem } from "../core/errors.ts";
import type { Status } from "../core/result.ts";
import { indexedStatus } from "../runtime/report.ts";
import { SCHEDULE_AGENT } from "../runtime/schedules.ts";
import type { SessionRow } from "../store/store.ts";
import { describeCall, type Item, isAction, textField } from "../transcript/items.ts";
import { itemsOf } from "../transcript/transcript.ts";
import type { Host } from "./host.ts";
import type { Runner } from "./runner.ts";

/** Any process may write to the store, so it is polled: often while a session runs, and otherwise less. */
const BUSY_MS = 400;
const QUIET_MS = 1000;
/** Enough to hold the start of the latest item. A turn that has ended has its reply close to the end. */
const RECENT_EVENTS = { busy: 30, idle: 8 };
const ACTION_LENGTH = 200;
const MAX_SUBAGENTS = 64;
const ALL = 2 ** 30;

export interface SessionSummary extends Status {
  /** The start of its latest call, reply or message. */
  lastAction?: string;
  /** The time of its last event. */
  activeAt: number;
  /** Those that have not ended, oldest first. */
  subagents?: SessionSummary[];
}

export interface Overview {
  sessions: SessionSummary[];
  /** Whether `limit` left any out. */
  more: boolean;
}

export interface OverviewQuery {
  /** How many of the latest sessions. Those with work left are always given too. */
  limit?: number;
  /** Also gives as many with this in their name or task. */
  search?: string;
  signal?: AbortSignal;
}

/** Reads a session's log only when its row says that it may have changed. */
export class Overviews {
  readonly #host: Host;
  readonly #runner?: Runner;
  #known = new Map<string, { version: string; summary: SessionSummary }>();

  constructor(host: Host, runner?: Runner) {
    this.#host = host;
    this.#runner = runner;
  }

  /** Gives the overview at once, and again whenever it differs. */
  async *follow({ limit = ALL, search, signal }: OverviewQuery): AsyncGenerator<Overview> {
    for (let last: SessionSummary[] | undefined; !signal?.aborted; ) {
      const overview = await this.#read(limit, search);
      const { sessions } = overview;
      if (last?.length !== sessions.length || sessions.some((one, index) => one !== last?.[index])) yield overview;
      last = sessions;
      const isBusy = sessions.some(({ state }) => state === "running");
      await delay(isBusy ? BUSY_MS : QUIET_MS, undefined, { signal }).catch(() => {});
    }
  }

  async #read(limit: number, search?: string): Promise<Overview> {
    const { runtime, caller } = this.#host;
    const scope = { tenant: caller.tenant, parent: null, archived: false };
    const latest = await runtime.store.list({ ...scope, limit });
    const found = search ? await runtime.store.list({ ...scope, limit, search }) : latest;
    const waiting = await runtime.store.list({ ...scope, limit: ALL, state: "waiting" });
    const suspended = await runtime.store.list({ ...scope, limit: ALL, state: "suspended" });
    const known = new Map<string, { version: string; summary: SessionSummary }>();
    for (const row of [...latest, ...found, ...waiting, ...suspended]) {
      if (known.has(row.id) || row.index.agent === SCHEDULE_AGENT) continue;
      const runStatus =
        row.index.state === "idle" && row.wakeAt === undefined ? "" : await this.#runner?.runStatus(row);
      const version = JSON.stringify([row.name, row.updatedAt, row.wakeAt, row.held, runStatus]);
      const last = this.#known.get(row.id);
      const isSame = last?.version === version && last.summary.state !== "running";
      const summary = isSame ? last.summary : await this.#summaryOf(row);
      if (summary) known.set(row.id, { version, summary });
    }
    this.#known = known;
    return { sessions: [...known.values()].map(({ summary }) => summary), more: found.length === limit };
  }

  async #subagentsOf({ tenant, id }: SessionRow): Promise<SessionSummary[] | undefined> {
    const rows = await this.#host.runtime.store.list({ tenant, parent: id, limit: MAX_SUBAGENTS });
    const working = rows.filter((row) => !indexedStatus(row)).sort((one, other) => one.createdAt - other.createdAt);
    const summaries = await Promise.all(working.map((row) => this.#summaryOf(row)));
    return working.length ? summaries.flatMap((summary) => summary ?? []) : undefined;
  }

  async #summaryOf(row: SessionRow): Promise<SessionSummary | undefined> {
    const session = this.#host.session(row.name);
    const indexed = indexedStatus(row);
    // SQLite answers at once, so thousands of reads in a row would hold up every session in the process.
    await nextTick();
    let activeAt = row.updatedAt;
    async function* events() {
      for await (const event of session.events({ last: RECENT_EVENTS[indexed ? "idle" : "busy"] })) {
        activeAt = event.time;
        yield event;
      }
    }
    try {
      const status = indexed ?? (await session.status());
      const lastAction = (await itemsOf(events())).map(actionOf).findLast(Boolean)?.slice(0, ACTION_LENGTH);
      return { ...status, lastAction, activeAt, subagents: indexed ? undefined : await this.#subagentsOf(row) };
    } catch (error) {
      if (codeOf(error) === "no-session") return undefined;
      // One log that cannot be read must not hide the others.
      const { name, workspace, archived, createdAt, updatedAt, index } = row;
      const place = { session: name, agent: index.agent, title: index.title, workspace, archived };
      const size = { usage: JSON.parse(index.summary || "{}").usage ?? {}, steps: 0, contextTokens: 0 };
      return {
        ...place,
        ...size,
        state: "suspended",
        waiting: [],
        error: toProblem(error),
        createdAt,
        updatedAt,
        activeAt,
      };
    }
  }
}

function actionOf(item: Item): string | undefined {
  if (item.kind === "reply") return item.text.trim();
  if (item.kind === "notice") return item.level === "info" ? undefined : item.text;
  if (item.kind === "message") return item.order ? undefined : `> ${textOf(item.parts)}`;
  if (item.kind !== "call" || !isAction(item) || item.tool.startsWith("perdure_")) return undefined;
  const subject = textField(item.input, "command") ?? textField(item.input, "pattern") ?? textField(item.input, "path");
  return subject ? `${item.tool} ${subject}` : describeCall(item.tool, item.input);
}
