import { type SessionContext, type ToolContext, tool } from "../index.ts";
import type { Connection, GateOptions, Refusal } from "../sandbox/egress/gate.ts";
import { lineage, recordedSince } from "./records.ts";
import { inputOf } from "./tools/input.ts";

/** What people have answered about hosts. */
interface Approvals {
  /** Allowed for the session, while it is not tainted. */
  session?: string[];
  /** Allowed in a tainted session, until a command has used them. */
  once?: string[];
  /** Asked about in this turn and not allowed, so not asked about again. */
  asked?: { turn: number; hosts: string[] };
}

/** What went through the proxy while a command ran. */
export interface Traffic {
  reached: Set<string>;
  refused: Map<string, Refusal>;
}

const APPROVALS = "hosts";
const CONNECTIONS = "connection";
const MAX_REFUSALS = 8;
const MAX_UNLOGGED = 1000;
/** An approval does not follow a fork or an import. */
const LOCAL = { local: true };

const approvalsOf = (ctx: SessionContext) => ctx.recall<Approvals>(APPROVALS) ?? {};
const noTraffic = (): Traffic => ({ reached: new Set(), refused: new Map() });

const isTainted = ({ taint }: SessionContext) => taint.private !== undefined && taint.untrusted !== undefined;

/** The hosts that this session may reach, beyond those in the settings. */
export function approvedHosts(ctx: SessionContext, narrowed = isTainted(ctx)): string[] {
  return narrowed ? (approvalsOf(ctx).once ?? []) : lineage(ctx).flatMap((one) => approvalsOf(one).session ?? []);
}

/** The hosts that the proxy let through since this call was requested. */
export async function hostsReached(ctx: ToolContext): Promise<string[]> {
  const connections = await recordedSince<Connection>(ctx, CONNECTIONS);
  return [...new Set(connections.map(({ host, port }) => `${host}:${port}`))];
}

/** The agent's side of the egress proxy: who may connect, and the record of who did. */
export class Network {
  readonly hooks: Omit<GateOptions, "home"> = {
    allowed: () => this.#allowed(),
    onConnect: (connection) => this.#connecting(connection),
    onRefused: (refusal) => this.#refused(refusal),
  };
  readonly #listed: () => readonly string[];
  readonly #sessions = new Map<string, SessionContext>();
  readonly #commands = new Map<Traffic, SessionContext>();
  /** What background jobs did while no command ran. */
  #idle = noTraffic();
  #unlogged: Connection[] = [];

  constructor(listed: () => readonly string[]) {
    this.#listed = listed;
  }

  // Sessions that share a sandbox can read each other's files, so the taint of one narrows the network of all.
  #allowed(): string[] {
    const sessions = [...this.#sessions.values()];
    const narrowed = sessions.some(isTainted);
    return [...this.#listed(), ...sessions.flatMap((ctx) => approvedHosts(ctx, narrowed))];
  }

  /** A command can forge its key, so a connection counts against every command that is running. */
  async #connecting({ key: _, ...connection }: Connection): Promise<void> {
    for (const { reached } of this.#listeners()) reached.add(connection.host);
    if (!this.#commands.size && this.#unlogged.length < MAX_UNLOGGED) this.#unlogged.push(connection);
    await Promise.all([...this.#commands.values()].map((ctx) => ctx.remember(CONNECTIONS, connection)));
  }

  #refused(refusal: Refusal): void {
    for (const { refused } of this.#listeners()) if (refused.size < MAX_REFUSALS) refused.set(refusal.entry, refusal);
  }

  /** Lets a session's approvals and taint count, and logs what its jobs have connected to. */
  async join(ctx: SessionContext): Promise<void> {
    this.#sessions.set(ctx.session.id, ctx);
    if (this.#unlogged[0]) ctx.addTaint({ untrusted: this.#unlogged[0].host });
    await Promise.all(this.#unlogged.splice(0).map((connection) => ctx.remember(CONNECTIONS, connection)));
  }

  /** Runs `work`, and gives the traffic since the last command with what it returns. */
  async watch<T>(ctx: SessionContext, work: () => Promise<T>): Promise<[T, Traffic]> {
    const traffic = this.#idle;
    this.#idle = noTraffic();
    this.#commands.set(traffic, ctx);
    try {
      return [await work(), traffic];
    } finally {
      this.#commands.delete(traffic);
    }
  }

  #listeners(): Traffic[] {
    return this.#commands.size ? [...this.#commands.keys()] : [this.#idle];
  }
}

/** Has a person asked about the hosts that a command was refused, once its result is logged. Gives words for the model. */
export async function settleTraffic({ reached, refused }: Traffic, ctx: ToolContext): Promise<string[]> {
  const approvals = approvalsOf(ctx);
  const asked = approvals.asked?.turn === ctx.turn ? approvals.asked.hosts : [];
  const refusals = [...refused.values()];
  const unlisted = refusals.filter(({ reason }) => reason === "not-allowed").map(({ entry }) => entry);
  const hosts = unlisted.filter((host) => !asked.includes(host));
  if (hosts.length) {
    await ctx.remember(APPROVALS, { ...approvals, asked: { turn: ctx.turn, hosts: [...asked, ...hosts] } }, LOCAL);
    ctx.follow(allowHosts, { hosts });
  } else if (reached.size && approvals.once?.length) await ctx.remember(APPROVALS, { ...approvals, once: [] }, LOCAL);

  return refusals.map(({ reason, entry, message }) => {
    if (reason !== "not-allowed") return message;
    if (!hosts.includes(entry)) return `The sandbox refused ${entry}, which the user has not allowed.`;
    return `The sandbox refused ${entry}, and the user is being asked. If a note then lists it, try again.`;
  });
}

/** The question about new hosts is a call, so that it waits, is answered and is logged like any other approval. */
export const allowHosts = tool({
  name: "allow_hosts",
  description: "Let the sandbox reach more hosts.",
  input: inputOf<{ hosts: string[] }>(["hosts"], { hosts: { type: "array", items: { type: "string" } } }),
  hidden: true,
  recovery: "retry",
  permit({ hosts }, ctx) {
    const tried = `A command tried to reach ${hosts.join(", ")}.`;
    if (!isTainted(ctx)) return { verdict: "ask", reason: `${tried} Approving allows that for this session.` };
    const holds = `private data (from ${ctx.taint.private}) and untrusted content (from ${ctx.taint.untrusted})`;
    const scope = "so approving allows that for one command. To allow it always, add it to sandbox.network.allow.";
    return { verdict: "ask", reason: `${tried} This session holds ${holds}, ${scope}` };
  },
  async run({ hosts }, ctx) {
    const { asked, ...approvals } = approvalsOf(ctx);
    const scope = isTainted(ctx) ? "once" : "session";
    const unanswered = asked && { ...asked, hosts: asked.hosts.filter((host) => !hosts.includes(host)) };
    const allowed = [...new Set([...(approvals[scope] ?? []), ...hosts])];
    await ctx.remember(APPROVALS, { ...approvals, [scope]: allowed, asked: unanswered }, LOCAL);
    return `Allowed ${hosts.join(", ")}.`;
  },
});
