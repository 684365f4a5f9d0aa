import { PROJECTION } from "../context/conversation.ts";
import { codeOf, messageOf, PerdureError } from "../core/errors.ts";
import { draft } from "../core/events.ts";
import type { Result } from "../core/result.ts";
import { recall, type State } from "../core/state.ts";
import { unownedStatus } from "../core/status.ts";
import type { Post, SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { Driver } from "./driver.ts";
import { Journal } from "./journal.ts";
import { indexOf, resultOf } from "./report.ts";
import { Run } from "./run.ts";
import type { Listener, Services } from "./services.ts";

interface DriveRequest {
  /** If absent, the runtime resolves the agent once it finds work to do. */
  agent?: Agent;
  /** Local records to log, if they changed. */
  records?: Record<string, unknown>;
  /** Posted only after the session is claimed, so that nothing is recorded if the claim fails. */
  post?: Post;
  /** Called once the session is claimed and the post is in its inbox. `fresh` is false for a duplicate post. */
  onOwned?(fresh: boolean): void;
  listener?: Listener;
  parent?: Run;
}

interface DriveResult {
  result: Result;
  /** The state at the end of the drive. */
  state: State;
}

interface OwnedSession {
  done: Promise<DriveResult>;
  /** Resolves to whether the drive found work. If not, it has already ended. */
  working: Promise<boolean>;
  begin(working: boolean): void;
  listeners: Set<Listener>;
  driver?: Driver;
}

/** The shared services, and the means to drive sessions. */
export type Engine = Services & { ownership: Ownership };

/** The sessions that this process owns. It claims each, drives it until no work is left, and releases it. */
export class Ownership {
  readonly #services: Services;
  readonly #owned = new Map<string, OwnedSession>();
  #closing = false;

  constructor(services: Services) {
    this.#services = services;
  }

  holds(row: SessionRow): boolean {
    return this.#owned.has(row.id);
  }

  /** Throws `session-busy` if another process has the session. */
  async drive(row: SessionRow, request: DriveRequest = {}): Promise<DriveResult> {
    let last = await this.#takeOrJoin(row, request);
    // A sender that found the session owned relies on its owner, so check the inbox once more after releasing it.
    while (!this.#closing && !isStoreError(last.result) && (await this.#services.store.inbox(row)).length) {
      try {
        last = await this.#takeOrJoin(row, { ...request, post: undefined, onOwned: undefined });
      } catch (error) {
        if (["session-busy", "closed"].includes(codeOf(error))) break;
        throw error;
      }
    }
    return last;
  }

  /** Callers in this process share one drive. */
  async #takeOrJoin(row: SessionRow, request: DriveRequest): Promise<DriveResult> {
    for (let owned = this.#owned.get(row.id); owned; owned = this.#owned.get(row.id)) {
      if (request.listener) owned.listeners.add(request.listener);
      if (!(await owned.working)) continue;
      const fresh = !request.post || (await this.#services.store.post(request.post));
      request.onOwned?.(fresh);
      await owned.done;
      // A later drive may have taken the post, so the result is that of the last.
      return (this.#owned.get(row.id) ?? owned).done;
    }
    if (this.#closing) throw new PerdureError("closed", "The runtime is closed. Open another.");
    const owned = { listeners: new Set(request.listener ? [request.listener] : []) } as OwnedSession;
    owned.working = new Promise((begin) => Object.assign(owned, { begin }));
    this.#owned.set(row.id, owned);
    owned.done = this.#own(row, request, owned).finally(() => {
      this.#owned.delete(row.id);
      owned.begin(false);
    });
    return owned.done;
  }

  async #own(row: SessionRow, request: DriveRequest, owned: OwnedSession): Promise<DriveResult> {
    const { store, clock, agents, resources } = this.#services;
    const claim = await store.claim(row);
    if (!claim) {
      const remedy = "Wait for it to end, or steer or interrupt the session.";
      throw new PerdureError("session-busy", `Another process is running the session ${row.name}. ${remedy}`);
    }
    const journal = new Journal(store, row, claim.epoch, clock);
    try {
      const { state } = await journal.load();
      checkProjectionVersion(row, state);
      const since = state.seq;
      const before = unownedStatus(state, clock.now());
      const agent = request.parent ? request.agent : request.post && (await agents.of(row, state, request.agent));
      const fresh = !request.post || (await store.post(request.post));
      request.onOwned?.(fresh);
      if (before.state !== "suspended" && !(await store.inbox(row)).length) {
        // It was due with nothing to do, so its last owner may have died between the turn's end and writing the index.
        if (row.index.state === "suspended") await this.#restAfterCrash(journal, request, owned);
        await journal.release(
          row.wakeAt === undefined ? undefined : await indexOf(journal, before.state),
          before.wakeAt,
        );
        return { result: await resultOf(journal, clock.now()), state };
      }
      const run = this.#runOf(journal, agent ?? (await agents.of(row, state, request.agent)), request, owned);
      run.draining = this.#closing;
      owned.driver = new Driver(run);
      owned.begin(true);
      await runEpoch(owned.driver, claim.overlapping, request.records);
      return { result: await resultOf(journal, clock.now(), since), state };
    } catch (error) {
      await journal.abandon(error);
      if (!owned.driver) throw error;
      const problem = { code: codeOf(error, "store-fault"), message: messageOf(error) };
      if (request.parent)
        throw new PerdureError(problem.code === "fenced" ? "store-fenced" : problem.code, problem.message);
      const { state } = journal;
      return {
        state,
        result: { session: row.name, status: "failed", text: "", waiting: [], usage: state.usage, error: problem },
      };
    } finally {
      owned.driver?.run.end();
      if (!request.parent) await resources.release(row.id);
    }
  }

  #runOf(journal: Journal, agent: Agent, { parent }: DriveRequest, { listeners }: OwnedSession): Run {
    return new Run(this.#services, journal, agent, { listeners, parent, ownership: this });
  }

  /** Runs the hooks that the last owner did not get to. If this process lacks the agent, they wait for the next turn. */
  async #restAfterCrash(journal: Journal, request: DriveRequest, owned: OwnedSession): Promise<void> {
    const agent = await this.#services.agents.of(journal.row, journal.state, request.agent).catch(() => undefined);
    if (!agent) return;
    const run = this.#runOf(journal, agent, request, owned);
    await run.context.load().catch((error) => run.ctx.notice(messageOf(error)));
    await runRestHooks(run);
    run.end();
  }

  /** Lets running calls end for up to `grace` milliseconds, then stops them. Unfinished turns are left suspended. */
  async close(grace: number): Promise<void> {
    this.#closing = true;
    const drivers = () => [...this.#owned.values()].flatMap(({ driver }) => driver ?? []);
    for (const { run } of drivers()) {
      run.draining = true;
      run.notify();
    }
    const cancel = this.#services.clock.after(grace, () => {
      for (const driver of drivers()) driver.abort();
    });
    while (this.#owned.size) await Promise.allSettled([...this.#owned.values()].map(({ done }) => done));
    cancel();
  }
}

export const isStoreError = ({ error }: Result) =>
  error?.code === "fenced" || error?.code.startsWith("store-") === true;

/**
 * An older projection would change prompts that the model has already seen, so only a newer version may run the
 * session.
 */
function checkProjectionVersion({ name }: SessionRow, { config }: State): void {
  if (!config || config.projection <= PROJECTION) return;
  const cause = `The prompts of ${name} have version ${config.projection}, and this Perdure makes version ${PROJECTION}`;
  throw new PerdureError("newer-format", `${cause}. Upgrade to resume it. Nothing was changed.`);
}

/** Runs one epoch, from its first event to the commit that releases the session. */
async function runEpoch(driver: Driver, overlapping: boolean, records: Record<string, unknown> = {}): Promise<void> {
  const { run } = driver;
  const { journal, state, services } = run;
  run.record(draft("epoch.opened", overlapping ? { overlapping } : {}));
  for (const [namespace, value] of Object.entries(records)) {
    if (JSON.stringify(recall(state, namespace)) === JSON.stringify(value)) continue;
    run.record(draft("record", { namespace, value: JSON.parse(JSON.stringify(value)), local: "store" }));
  }
  await driver.drive();
  await runRestHooks(run);
  const after = unownedStatus(state, services.clock.now());
  await journal.release(await indexOf(journal, after.state), after.wakeAt);
}

async function runRestHooks({ extensions, ctx }: Run): Promise<void> {
  for (const extension of extensions) {
    try {
      if (extension.rest) await extension.rest(ctx);
    } catch (error) {
      ctx.notice(messageOf(error));
    }
  }
}
