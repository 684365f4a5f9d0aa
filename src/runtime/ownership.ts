import { PROJECTION } from "../context/conversation.ts";
import { codeOf, messageOf, PerdureError } from "../core/errors.ts";
import { draft } from "../core/events.ts";
import { outlook } from "../core/outlook.ts";
import type { Result } from "../core/result.ts";
import { recall, type State } from "../core/state.ts";
import type { Post, SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { Driver } from "./driver.ts";
import { Journal } from "./journal.ts";
import { indexOf, resultOf } from "./report.ts";
import { Run } from "./run.ts";
import type { Listener, Services } from "./services.ts";

interface DriveRequest {
  /** Without it, the runtime finds the agent, if there turns out to be work. */
  agent?: Agent;
  /** Local records to log, where they differ. */
  records?: Record<string, unknown>;
  /** Sent once the session is ours, so that nothing is recorded if it is not. */
  post?: Post;
  /** The session is ours, and the post is in its inbox. `fresh` is false if that was a duplicate. */
  onOwned?(fresh: boolean): void;
  listener?: Listener;
  parent?: Run;
}

interface Drive {
  result: Result;
  /** As the session came to rest. */
  state: State;
}

interface Held {
  done: Promise<Drive>;
  /** Resolves to whether the drive got as far as work. If not, it has ended. */
  working: Promise<boolean>;
  begin(working: boolean): void;
  listeners: Set<Listener>;
  driver?: Driver;
}

/** What drives sessions needs, beside what they share. */
export type Engine = Services & { ownership: Ownership };

/** The sessions that this process owns. It takes each, drives it until it rests, and lets go. */
export class Ownership {
  readonly #services: Services;
  readonly #held = new Map<string, Held>();
  #closing = false;

  constructor(services: Services) {
    this.#services = services;
  }

  holds(row: SessionRow): boolean {
    return this.#held.has(row.id);
  }

  /** Throws `session-busy` if another process has the session. */
  async drive(row: SessionRow, request: DriveRequest = {}): Promise<Drive> {
    let last = await this.#takeOrJoin(row, request);
    // A sender that found the session held relies on its owner, so the owner looks once more after letting go.
    while (!this.#closing && !isStoreFault(last.result) && (await this.#services.store.inbox(row)).length) {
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
  async #takeOrJoin(row: SessionRow, request: DriveRequest): Promise<Drive> {
    for (let held = this.#held.get(row.id); held; held = this.#held.get(row.id)) {
      if (request.listener) held.listeners.add(request.listener);
      if (!(await held.working)) continue;
      const fresh = !request.post || (await this.#services.store.post(request.post));
      request.onOwned?.(fresh);
      await held.done;
      // A later drive may have taken the post, so the result is that of the last.
      return (this.#held.get(row.id) ?? held).done;
    }
    if (this.#closing) throw new PerdureError("closed", "The runtime is closed. Open another.");
    const held = { listeners: new Set(request.listener ? [request.listener] : []) } as Held;
    held.working = new Promise((begin) => Object.assign(held, { begin }));
    this.#held.set(row.id, held);
    held.done = this.#own(row, request, held).finally(() => {
      this.#held.delete(row.id);
      held.begin(false);
    });
    return held.done;
  }

  async #own(row: SessionRow, request: DriveRequest, held: Held): Promise<Drive> {
    const { store, clock, agents, resources } = this.#services;
    const claim = await store.claim(row);
    if (!claim) {
      const remedy = "Wait for it to end, or steer or interrupt the session.";
      throw new PerdureError("session-busy", `Another process is running the session ${row.name}. ${remedy}`);
    }
    const journal = new Journal(store, row, claim.epoch, clock);
    try {
      const { state } = await journal.load();
      refuseNewerPrompts(row, state);
      const since = state.seq;
      const before = outlook(state, clock.now());
      const agent = request.parent ? request.agent : request.post && (await agents.of(row, state, request.agent));
      const fresh = !request.post || (await store.post(request.post));
      request.onOwned?.(fresh);
      if (before.state !== "suspended" && !(await store.inbox(row)).length) {
        // Due with nothing to do: its last owner may have died after the turn's end, and before writing the index.
        await journal.release(
          row.wakeAt === undefined ? undefined : await indexOf(journal, before.state),
          before.wakeAt,
        );
        return { result: await resultOf(journal, clock.now()), state };
      }
      const run = new Run(this.#services, journal, agent ?? (await agents.of(row, state, request.agent)), {
        listeners: held.listeners,
        parent: request.parent,
        ownership: this,
      });
      run.draining = this.#closing;
      held.driver = new Driver(run);
      held.begin(true);
      await work(held.driver, claim.overlapping, request.records);
      return { result: await resultOf(journal, clock.now(), since), state };
    } catch (error) {
      await journal.abandon(error);
      if (!held.driver) throw error;
      const problem = { code: codeOf(error, "store-fault"), message: messageOf(error) };
      if (request.parent)
        throw new PerdureError(problem.code === "fenced" ? "store-fenced" : problem.code, problem.message);
      const { state } = journal;
      return {
        state,
        result: { session: row.name, status: "failed", text: "", waiting: [], usage: state.usage, error: problem },
      };
    } finally {
      held.driver?.run.end();
      if (!request.parent) await resources.release(row.id);
    }
  }

  /** Lets running calls end for up to `grace` milliseconds, then stops them. Unfinished turns are left suspended. */
  async close(grace: number): Promise<void> {
    this.#closing = true;
    const drivers = () => [...this.#held.values()].flatMap(({ driver }) => driver ?? []);
    for (const { run } of drivers()) {
      run.draining = true;
      run.notify();
    }
    const cancel = this.#services.clock.after(grace, () => {
      for (const driver of drivers()) driver.abort();
    });
    while (this.#held.size) await Promise.allSettled([...this.#held.values()].map(({ done }) => done));
    cancel();
  }
}

export const isStoreFault = ({ error }: Result) =>
  error?.code === "fenced" || error?.code.startsWith("store-") === true;

/** Another projection would change what the model has already been sent, so the session is left to a newer version. */
function refuseNewerPrompts({ name }: SessionRow, { config }: State): void {
  if (!config || config.projection <= PROJECTION) return;
  const cause = `The prompts of ${name} have version ${config.projection}, and this Perdure makes version ${PROJECTION}`;
  throw new PerdureError("newer-format", `${cause}. Upgrade to carry it on. Nothing was changed.`);
}

/** One epoch, from its first event to the commit that lets go. */
async function work(driver: Driver, overlapping: boolean, records: Record<string, unknown> = {}): Promise<void> {
  const { run } = driver;
  const { journal, state, services } = run;
  run.record(draft("epoch.opened", overlapping ? { overlapping } : {}));
  for (const [namespace, value] of Object.entries(records)) {
    if (JSON.stringify(recall(state, namespace)) === JSON.stringify(value)) continue;
    run.record(draft("record", { namespace, value: JSON.parse(JSON.stringify(value)), local: "store" }));
  }
  await driver.drive();
  for (const extension of run.extensions) {
    try {
      if (extension.rest) await extension.rest(run.ctx);
    } catch (error) {
      run.ctx.notice(messageOf(error));
    }
  }
  const after = outlook(state, services.clock.now());
  await journal.release(await indexOf(journal, after.state), after.wakeAt);
}
