import { randomUUID } from "node:crypto";
import { resolve, sep } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { messageOf, PerdureError } from "../core/errors.ts";
import { draft } from "../core/events.ts";
import { OPERATOR } from "../host/caller.ts";
import { withoutCredentials } from "../host/credentials.ts";
import { Sessions } from "../host/host.ts";
import { type Host, LAUNCH, type Launch, launchStored, relaunch } from "../host/launch.ts";
import { launcherFor } from "../host/launcher.ts";
import { storedSession } from "../host/stored-session.ts";
import { postOf } from "../runtime/inbox.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { Access, changesTo, type Setup, withSettings } from "../server/turns/access.ts";
import { Watch } from "../server/turns/watch.ts";
import type { Settings } from "../settings/settings.ts";
import type { SessionRow } from "../store/store.ts";
import { existing, type LaunchFlags } from "./flags.ts";
import { warn } from "./output.ts";

const FREEDOM = { "read-only": 0, "workspace-write": 1, off: 2, always: 0, changes: 1, needed: 2, never: 2 };
const BUSY_RETRY_MS = 1000;
const RELEASE_MS = 20_000;
const RELEASE_POLL_MS = 25;
const LONGEST_ALARM_MS = 3_600_000;

function sessionsFor(runtime: Runtime, flags: LaunchFlags, host: Host): Sessions {
  const workspace = flags.cwd ?? process.cwd();
  return new Sessions(runtime, { launch: launcherFor(flags, host), workspace, workspaces: workspace, anywhere: true });
}

/**
 * The user's own sessions, for a client on standard I/O. It may choose a model and a workspace, and tighten the rest.
 * Only the sessions that it touches are run, and not every one in the store that is due.
 */
export class LocalAccess extends Access {
  readonly #flags: LaunchFlags;
  readonly #host: Host;
  readonly #servers = new Map<string, Settings["mcpServers"]>();
  readonly #warned = new Set<string>();
  /** The session of each drive that is under way. One may take its session again after letting go. */
  readonly #drives = new Set<{ name: string }>();
  readonly #alarms = new Map<string, NodeJS.Timeout>();

  constructor(runtime: Runtime, flags: LaunchFlags, host: Host) {
    super(sessionsFor(runtime, flags, host), OPERATOR);
    this.#flags = flags;
    this.#host = host;
  }

  override async create(name: string, wishes: Setup): Promise<void> {
    const launch = this.#grant(wishes, { cwd: process.cwd(), ...relaunch(undefined, this.#flags) });
    const flags = { ...launch, worktree: this.#flags.worktree };
    await sessionsFor(this.sessions.runtime, flags, this.#host).create(this.caller, name);
  }

  override async configure(name: string, wishes: Setup): Promise<Setup> {
    const setup = await this.setupOf(name);
    // The session of a worktree is asked for by the directory that it was made from.
    const cwd = wishes.cwd && !this.#flags.worktree ? this.#directory(wishes.cwd) : undefined;
    const changes = changesTo(setup, { ...wishes, cwd });
    if (!changes.length) return setup;
    const wanted = Object.fromEntries(changes.map((change) => [change, wishes[change]]));
    const { launch } = await this.#launched(name, this.#grant(wanted, await this.#launchOf(name)));
    const row = await this.#released(name);
    const entry = draft("record", { namespace: LAUNCH, value: launch, local: "store" });
    await this.sessions.runtime.store.post(postOf(row, entry, `${LAUNCH} ${randomUUID()}`));
    // Other commands look for the launch only in the log.
    if (row.index.state === "idle" && row.wakeAt === undefined)
      await this.#drive(name, (error) => warn(messageOf(error)));
    return withSettings(launch);
  }

  override equip(name: string, servers: Settings["mcpServers"]): void {
    this.#servers.set(name, servers);
  }

  override wake(name: string, failed: (error: unknown) => void): void {
    void this.#drive(name, failed);
  }

  protected override async setupOf(name: string): Promise<Setup> {
    const { model } = await (await this.open(name, "read")).status();
    return withSettings({ model, ...(await this.#launchOf(name)) });
  }

  /** An agent keeps its setup until its process lets go of the session, which is a moment after its turn's end. */
  async #released(name: string): Promise<SessionRow> {
    const watch = new Watch(await this.open(name, "read"));
    for (const deadline = Date.now() + RELEASE_MS; ; await delay(RELEASE_POLL_MS)) {
      const row = await this.sessions.row(this.caller, name, "write");
      if (!row.held && ![...this.#drives].some((drive) => drive.name === name)) return row;
      await watch.catchUp();
      if (watch.transcript.turn?.status !== "running" && Date.now() < deadline) continue;
      throw new PerdureError("session-busy", `How ${name} runs cannot change during a turn. Wait for its end.`);
    }
  }

  /** The latest, which may still be in the inbox. */
  async #launchOf(name: string): Promise<Launch> {
    const { runtime } = this.sessions;
    const inbox = await runtime.store.inbox(await this.sessions.row(this.caller, name));
    const posted = inbox.findLast(({ key }) => key.startsWith(`${LAUNCH} `));
    const session = runtime.attach(name);
    const remembered: Launch | undefined = posted ? JSON.parse(posted.body).data.value : await session.recall(LAUNCH);
    const launch = remembered ?? relaunch(await session.status(), this.#flags);
    const { baseUrl } = this.#flags;
    // A URL's credentials are never stored.
    return baseUrl && withoutCredentials(baseUrl) === launch.baseUrl ? { ...launch, baseUrl } : launch;
  }

  /** The settings are read anew each time, so that an edit to them holds from the next turn. */
  async #launched(name: string, launch: Launch) {
    const host = { ...this.#host, mcpServers: this.#servers.get(name) };
    const { agent, options, warnings } = await launchStored(
      await storedSession(this.sessions.runtime.store, name),
      launch,
      host,
    );
    for (const warning of warnings.filter((warning) => !this.#warned.has(warning))) {
      this.#warned.add(warning);
      warn(warning);
    }
    return { session: this.sessions.runtime.session(agent, name), launch: options.records[LAUNCH] };
  }

  /** Runs the session until it rests, and again when its next timer is due. */
  async #drive(name: string, failed: (error: unknown) => void): Promise<void> {
    const again = (delay: number) => {
      clearTimeout(this.#alarms.get(name));
      this.#alarms.set(name, setTimeout(() => this.#drive(name, failed), Math.min(delay, LONGEST_ALARM_MS)).unref());
    };
    clearTimeout(this.#alarms.get(name));
    const drive = { name };
    this.#drives.add(drive);
    try {
      const { session } = await this.#launched(name, await this.#launchOf(name));
      const { status, error } = await session.resume();
      if (error && /^(store-|fenced$)/.test(error.code)) throw new PerdureError(error.code, error.message);
      const { wakeAt } = status === "waiting" ? await this.sessions.row(this.caller, name) : {};
      if (wakeAt !== undefined) again(wakeAt - Date.now());
    } catch (error) {
      const code = error instanceof PerdureError ? error.code : "";
      // The process that has it reads its inbox, but may die first.
      if (code === "session-busy") again(BUSY_RETRY_MS);
      else if (!/^(store-)?closed$/.test(code)) failed(error);
    } finally {
      this.#drives.delete(drive);
    }
  }

  /** The launch with the wishes in it, if the operator's flags and the settings allow them. */
  #grant(wishes: Setup, launch: Launch): Launch {
    const cwd = wishes.cwd ? this.#directory(wishes.cwd) : launch.cwd;
    const bounds = withSettings({ ...this.#flags, cwd });
    for (const flag of ["sandbox", "ask"] as const) {
      const [wish, bound] = [wishes[flag], bounds[flag]];
      if (!wish || (bound && FREEDOM[wish] <= FREEDOM[bound])) continue;
      const cause = bound
        ? `A client cannot loosen --${flag} from ${bound} to ${wish}. Leave it out, or start Perdure with --${flag} ${wish}.`
        : "With --agent, the module decides what its tools may touch. Leave the sandbox out.";
      throw new PerdureError("forbidden", cause);
    }
    return relaunch({ session: "", agent: "", launch }, { ...(wishes as Launch), cwd });
  }

  #directory(wish: string): string {
    const bound = this.#flags.cwd;
    let path: string;
    try {
      path = existing("directory")(resolve(bound ?? ".", wish));
    } catch (error) {
      throw new PerdureError("invalid-workspace", `${wish} cannot be a workspace. ${messageOf(error)}`);
    }
    if (!bound || `${path}${sep}`.startsWith(bound.endsWith(sep) ? bound : `${bound}${sep}`)) return path;
    throw new PerdureError("forbidden", `${wish} is outside ${bound}. To allow it, start Perdure without --cwd.`);
  }
}
