import { randomUUID } from "node:crypto";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { SessionSetup } from "../../host/agents.ts";
import type { Host } from "../../host/host.ts";
import type { TranscriptTurn } from "../../transcript/items.ts";
import { type OpenWait, SessionWatch, unlessLate } from "../turns/watch.ts";
import { PARAMS, parseParams, RELATIONS, type RpcMethod, type RpcParams, setupOf } from "./params.ts";
import { RpcPeer } from "./peer.ts";
import { record, requestOf } from "./requests.ts";
import { type ItemContext, LISTED_MODEL, notificationOf, openedThread, threadOf } from "./shapes.ts";

declare const VERSION: string;

const MAX_PAGE = 100;
const MAX_SUBSCRIPTIONS = 100;

interface Subscription {
  watch: SessionWatch;
  end: AbortController;
}

/** One client of the app server. Its threads are sessions, and outlive it. */
export class AppServerConnection {
  readonly peer: RpcPeer;
  readonly #host: Host;
  readonly #home: string;
  readonly #subscriptions = new Map<string, Subscription>();
  /** The notifications that the client opted out of. Absent until `initialize`. */
  #muted?: string[];
  #splits = false;
  #closed = false;
  /** Requests take effect in the order that they came. */
  #last: Promise<unknown> = Promise.resolve();

  /** `home` is what the client is told of where the server keeps its files. */
  constructor(host: Host, send: (message: object) => void, home = "/") {
    this.#host = host;
    this.#home = home;
    this.peer = new RpcPeer(send);
    for (const method of Object.keys(PARAMS) as RpcMethod[]) {
      this.peer.serve(method, (given) => {
        const result = this.#last
          .then(() => this.#handle(method, given))
          .catch((error) => Promise.reject(host.explain(error)));
        this.#last = result.catch(() => {});
        return result;
      });
    }
  }

  close(): void {
    this.#closed = true;
    for (const threadId of this.#subscriptions.keys()) this.#unsubscribe(threadId);
  }

  #handle(method: RpcMethod, given: unknown): unknown {
    if (!this.#muted && method !== "initialize") throw new PerdureError("not-initialized", "Send initialize first.");
    return this.#methods[method](parseParams(method, given) as never);
  }

  readonly #methods: { [M in RpcMethod]: (params: RpcParams<M>) => unknown } = {
    initialize: ({ clientInfo, capabilities }) => {
      this.#splits = /^codex[-_]/.test(clientInfo.name);
      this.#muted = capabilities?.optOutNotificationMethods ?? [];
      const platformOs = process.platform === "darwin" ? "macos" : process.platform;
      return { userAgent: `perdure/${VERSION}`, codexHome: this.#home, platformFamily: "unix", platformOs };
    },
    "account/read": () => ({ account: null, requiresOpenaiAuth: false }),
    // Codex's own interface does not start without these. It takes the rest from what a thread reports.
    "config/read": () => ({ config: {}, origins: {}, layers: [] }),
    "configRequirements/read": () => ({ requirements: null }),
    "skills/list": () => ({ data: [] }),
    "model/list": () => ({ data: [LISTED_MODEL], nextCursor: null }),

    "thread/start": async (params) => {
      const threadId = randomUUID();
      await this.#host.create(threadId, setupOf(params));
      return this.#announce(await this.#openThread(threadId, {}));
    },
    "thread/resume": async (params) => this.#openThread(params.threadId, setupOf(params), params.excludeTurns),
    "thread/fork": async (params) => {
      const { threadId, lastTurnId } = params;
      const last = lastTurnId ? (await this.#turns(threadId)).find(({ id }) => id === lastTurnId) : undefined;
      if (lastTurnId && !last?.endedAt) {
        throw new PerdureError("no-turn", `${threadId} has no finished turn ${lastTurnId}. See thread/read.`);
      }
      const copy = randomUUID();
      await this.#host.session(threadId).fork(copy, { step: last?.steps });
      const opened = await this.#openThread(copy, setupOf(params), params.excludeTurns);
      return this.#announce({ ...opened, thread: Object.assign(opened.thread, { forkedFromId: threadId }) });
    },
    "thread/read": ({ threadId, includeTurns }) => this.#read(threadId, includeTurns),
    "thread/list": (params) => this.#list(params),
    "thread/archive": async ({ threadId }) => {
      await this.#host.session(threadId).archive(true);
      this.#afterResponse(() => this.#notify("thread/archived", { threadId }));
      return {};
    },
    "thread/unarchive": async ({ threadId }) => {
      await this.#host.session(threadId).archive(false);
      this.#afterResponse(() => this.#notify("thread/unarchived", { threadId }));
      return this.#read(threadId);
    },
    "thread/unsubscribe": ({ threadId }) => ({
      status: this.#unsubscribe(threadId) ? "unsubscribed" : "notSubscribed",
    }),

    "turn/start": async (params) => {
      const { threadId, input } = params;
      const { cwd } = await this.#host.configure(threadId, setupOf(params));
      const { watch } = this.#subscriptions.get(threadId) ?? (await this.#subscribe(threadId, cwd));
      const id = params.clientUserMessageId ?? params.clientTurnId ?? randomUUID();
      const fresh = await this.#host.session(threadId).send(input, { id, queue: !watch.transcript.stalled });
      const earlier = fresh
        ? undefined
        : (await this.#read(threadId, true)).thread.turns.find((turn) => turn.id === id);
      return { turn: earlier ?? { id, status: "inProgress", items: [], error: null } };
    },
    "turn/steer": async ({ threadId, input, expectedTurnId, clientUserMessageId }) => {
      await this.#expectTurn(threadId, expectedTurnId);
      await this.#host.session(threadId).send(input, { id: clientUserMessageId });
      return { turnId: expectedTurnId };
    },
    "turn/interrupt": async ({ threadId, turnId }) => {
      if (turnId) await this.#expectTurn(threadId, turnId);
      await this.#host.session(threadId).interrupt();
      return {};
    },
  };

  async #list(params: RpcParams<"thread/list">) {
    if (RELATIONS.some((name) => Object(params)[name])) return { data: [], nextCursor: null };
    const { cwd, searchTerm: search, limit = 25, archived, cursor, includedThreadIds, excludedThreadIds } = params;
    const folders = [cwd || []].flat();
    const workspace = folders.length === 1 ? folders[0] : undefined;
    const listing = { workspace, search, limit: Math.min(limit, MAX_PAGE), archived, cursor };
    const { sessions, next = null } = await this.#host.list(listing);
    const wanted = sessions
      .filter(({ workspace = "" }) => !folders.length || folders.includes(workspace))
      .filter(({ session }) => (includedThreadIds?.includes(session) ?? true) && !excludedThreadIds?.includes(session));
    return { data: wanted.map((status) => threadOf(status)), nextCursor: next };
  }

  async #turns(threadId: string): Promise<TranscriptTurn[]> {
    return new SessionWatch(this.#host.session(threadId)).catchUp();
  }

  async #read(threadId: string, withTurns = false) {
    const status = await this.#host.session(threadId).status();
    return { thread: threadOf(status, withTurns ? await this.#turns(threadId) : [], this.#splits) };
  }

  /** A turn that was accepted and has yet to begin counts as the active one, if no other is. */
  async #expectTurn(threadId: string, turnId: string): Promise<void> {
    const turns = await this.#turns(threadId);
    const active = turns.find(({ status }) => status === "running");
    if (active?.id === turnId) return;
    if (!active && turns.every(({ id }) => id !== turnId)) {
      const { state } = await this.#host.session(threadId).status();
      if (state !== "idle") return;
    }
    const remedy = active ? `The active turn is ${active.id}.` : "No turn is. Use turn/start.";
    throw new PerdureError("no-turn", `The turn ${turnId} is not active. ${remedy}`);
  }

  async #openThread(threadId: string, wanted: SessionSetup, excludeTurns = false) {
    const setup = await this.#host.configure(threadId, wanted);
    const status = await this.#host.session(threadId).status();
    const { turns } = await this.#subscribe(threadId, setup.cwd);
    return openedThread(status, excludeTurns ? [] : turns, setup, this.#splits);
  }

  #announce<T extends { thread: object }>(opened: T): T {
    this.#afterResponse(() => this.#notify("thread/started", { thread: opened.thread }));
    return opened;
  }

  async #subscribe(threadId: string, cwd = "/") {
    const watch = new SessionWatch(this.#host.session(threadId));
    const turns = await watch.catchUp();
    this.#unsubscribe(threadId);
    if (this.#subscriptions.size >= MAX_SUBSCRIPTIONS) {
      const cause = `A connection follows at most ${MAX_SUBSCRIPTIONS} threads, so it cannot follow ${threadId}`;
      throw new PerdureError("too-many-threads", `${cause}. Leave one with thread/unsubscribe.`);
    }
    const end = new AbortController();
    if (this.#closed) end.abort();
    else this.#subscriptions.set(threadId, { watch, end });
    const view = { cwd, splits: this.#splits };
    this.#afterResponse(() => this.#follow(threadId, view, { watch, end }).catch(this.#warnOf(threadId)));
    return { watch, turns };
  }

  async #follow(threadId: string, view: ItemContext, { watch, end }: Subscription): Promise<void> {
    await this.#host.session(threadId).keepRunning(this.#warnOf(threadId));
    return watch.follow(
      {
        change: (change) => {
          const [method, params] = notificationOf(change, view) ?? [];
          if (method) this.#notify(method, { threadId, ...params });
        },
        ask: (ask) => void this.#ask(threadId, ask, view).catch(this.#warnOf(threadId)),
      },
      end.signal,
    );
  }

  #unsubscribe(threadId: string): boolean {
    this.#subscriptions.get(threadId)?.end.abort();
    return this.#subscriptions.delete(threadId);
  }

  async #ask(threadId: string, ask: OpenWait, view: ItemContext): Promise<void> {
    const [method, params] = requestOf(ask, view);
    const request = this.peer.request(method, { threadId, ...params });
    ask.over.addEventListener("abort", () => {
      request.forget();
      this.#notify("serverRequest/resolved", { threadId, requestId: request.id });
    });
    const result = await request.result;
    // A client that cannot ask its user has decided nothing.
    if (result === undefined) return;
    const session = this.#host.session(threadId);
    await unlessLate(session, ask.wait.id, record(session, ask, result));
  }

  #warnOf(threadId: string) {
    return (error: unknown) => this.#notify("warning", { threadId, message: messageOf(this.#host.explain(error)) });
  }

  #notify(method: string, params: object): void {
    if (!this.#muted?.includes(method)) this.peer.notify(method, params);
  }

  /** A client learns of a thread from the response, so nothing about it may come earlier. */
  #afterResponse(act: () => unknown): void {
    void this.#last.then(() => setImmediate(act));
  }
}
