import type { SessionContext, ToolContext } from "../index.ts";
import type { Attempt, Connection, GateOptions, Refusal } from "../sandbox/egress/gate.ts";
import { authorityOf, covers, type Destination, parseHostPattern } from "../sandbox/egress/hosts.ts";
import type { Registries } from "../sandbox/registries.ts";
import type { HostPort } from "../sandbox/sandbox.ts";
import {
  allowedForSession,
  allowedOnce,
  allowHostsTool,
  approvedHosts,
  askedAbout,
  grantsOf,
  type HostQuestion,
  isTainted,
  markAsked,
  rulePatterns,
  spendApprovals,
} from "./host-approvals.ts";
import { loopbackPorts, servedPorts } from "./local-ports.ts";
import { recordedSince } from "./records.ts";

/** What went through the proxy while a command ran. */
export interface Traffic {
  /** The hosts whose content is untrusted. */
  reached: Set<string>;
  /** Every destination, as `host:port`. */
  used: Set<string>;
  refused: Map<string, Pick<Refusal, "reason" | "entry" | "message" | "address">>;
  /** The registries that were tried without the user's token, each with the file that holds the token. */
  tokens: Map<string, string>;
  /** The destinations that the user is being asked about. */
  held: Set<string>;
}

/** What the user has saved, as it is now. */
type SavedRules = () => { hosts: readonly string[]; allowRules: readonly string[] };

const CONNECTIONS = "connection";
const MAX_REFUSALS = 8;
const MAX_UNLOGGED = 1000;

/** The public registries whose files are on a second host. One question covers both. */
const DOWNLOAD_HOSTS: Record<string, string> = {
  "pypi.org:443": "files.pythonhosted.org:443",
  "index.crates.io:443": "static.crates.io:443",
  "proxy.golang.org:443": "sum.golang.org:443",
};

const withDownloadHosts = (hosts: string[]) => new Set(hosts.flatMap((host) => [host, DOWNLOAD_HOSTS[host] ?? host]));

const noTraffic = (): Traffic => ({
  reached: new Set(),
  used: new Set(),
  refused: new Map(),
  tokens: new Map(),
  held: new Set(),
});

/** Whether an entry of an allow list covers the destination. */
export const matchesAny = (entries: readonly string[], destination: Destination) =>
  entries.map(parseHostPattern).some((pattern) => pattern && covers(pattern, destination));

/** The hosts that the proxy let through since this call was requested. */
export async function hostsReached(ctx: ToolContext): Promise<string[]> {
  const connections = await recordedSince<Connection>(ctx, CONNECTIONS);
  return [...new Set(connections.map(({ host, port }) => `${host}:${port}`))];
}

/** The agent's side of the egress proxy: who may connect, and the record of who did. */
export class NetworkGate {
  readonly hooks: Omit<GateOptions, "home"> = {
    allowed: () => this.#allowed(),
    hold: (attempt) => this.#awaitApproval(attempt),
    mayUseToken: (attempt) => this.#mayUseToken(attempt),
    onConnect: (connection) => this.#connecting(connection),
    onRefused: (refusal) => this.#refused(refusal),
  };
  readonly #saved: SavedRules;
  readonly #registries: Registries;
  readonly #sessions = new Map<string, SessionContext>();
  readonly #commands = new Map<Traffic, ToolContext>();
  readonly #questions = new Map<string, Promise<unknown>>();
  /** What background jobs did while no command ran. */
  #idle = noTraffic();
  #unlogged: Connection[] = [];

  constructor(saved: SavedRules, registries: Registries) {
    this.#saved = saved;
    this.#registries = registries;
  }

  /** The user's ports to forward: the allowed ones, and those of registries and `named`, which need approval. */
  hostPorts(named: readonly string[] = []): HostPort[] {
    return servedPorts([...this.#allowed(), ...this.#registries.hosts, ...named]);
  }

  // Sessions that share a sandbox can read each other's files, so the taint of one narrows the network of all.
  #allowed(): string[] {
    const sessions = [...this.#sessions.values()];
    const tainted = sessions.some(isTainted);
    return [...this.#saved().hosts, ...sessions.flatMap((ctx) => approvedHosts(ctx, tainted))];
  }

  #mayUseToken(attempt: Attempt): boolean {
    const sessions = [...this.#sessions.values()];
    const rules = [...this.#saved().allowRules, ...sessions.flatMap(grantsOf)];
    return matchesAny([...rulePatterns(rules, "registry_token"), ...sessions.flatMap(allowedOnce)], attempt);
  }

  /** A local port that the user allowed for more than one command counts as trusted content. */
  #isTrustedPort(attempt: Attempt): boolean {
    const allowed = [...this.#saved().hosts, ...[...this.#sessions.values()].flatMap(allowedForSession)];
    return loopbackPorts(allowed).some(({ authority }) => authority === authorityOf(attempt));
  }

  /** If a user is present, the connection waits for their answer. */
  async #awaitApproval(attempt: Attempt): Promise<void> {
    const entry = authorityOf(attempt);
    const token = this.#registries.tokens.find(({ host }) => matchesAny([host], attempt));
    const source = this.#mayUseToken(attempt) ? undefined : token?.source;
    if (!source && matchesAny(this.#allowed(), attempt)) return;
    const active = this.#activeTraffic();
    if (source) for (const { tokens } of active) tokens.set(entry, source);
    const answer = this.#questions.get(entry) ?? this.#ask(entry, source);
    if (!answer) return;
    for (const { held } of active) held.add(entry);
    await answer;
    for (const { held, tokens } of active) for (const open of [held, tokens]) open.delete(entry);
  }

  #ask(entry: string, source: string | undefined): Promise<unknown> | undefined {
    const ctx = [...this.#commands.values()].at(-1);
    if (!ctx || this.#questions.size >= MAX_REFUSALS || askedAbout(ctx).includes(entry)) return undefined;
    const question = questionAbout([entry], new Map(source ? [[entry, source]] : []));
    const answer = ctx.followNow(allowHostsTool, question);
    if (!answer) return undefined;
    void markAsked(ctx, question.hosts);
    for (const host of question.hosts) this.#questions.set(host, answer);
    return answer.finally(() => {
      for (const host of question.hosts) this.#questions.delete(host);
    });
  }

  /** A command can forge its key, so a connection counts against every command that is running. */
  async #connecting({ key: _, ...connection }: Connection): Promise<void> {
    for (const { reached, used } of this.#activeTraffic()) {
      for (const host of [connection.host, ...connection.addresses]) used.add(authorityOf({ ...connection, host }));
      if (!this.#isTrustedPort(connection)) reached.add(connection.host);
    }
    if (!this.#commands.size && this.#unlogged.length < MAX_UNLOGGED) this.#unlogged.push(connection);
    await Promise.all([...this.#commands.values()].map((ctx) => ctx.remember(CONNECTIONS, connection)));
  }

  #refused(refusal: Refusal): void {
    for (const { refused } of this.#activeTraffic())
      if (refused.size < MAX_REFUSALS) refused.set(refusal.entry, refusal);
  }

  /** Adds a session, so that its approvals and taint apply, and logs its background jobs' connections. */
  async join(ctx: SessionContext): Promise<void> {
    this.#sessions.set(ctx.session.id, ctx);
    const foreign = this.#unlogged.find((connection) => !this.#isTrustedPort(connection));
    if (foreign) ctx.addTaint({ untrusted: foreign.host });
    await Promise.all(this.#unlogged.splice(0).map((connection) => ctx.remember(CONNECTIONS, connection)));
  }

  /** Runs `work`, and returns its result with the traffic since the last command. */
  async watch<T>(ctx: ToolContext, work: () => Promise<T>): Promise<[T, Traffic]> {
    const traffic = this.#idle;
    this.#idle = noTraffic();
    this.#commands.set(traffic, ctx);
    try {
      return [await work(), traffic];
    } finally {
      this.#commands.delete(traffic);
    }
  }

  #activeTraffic(): Traffic[] {
    return this.#commands.size ? [...this.#commands.keys()] : [this.#idle];
  }
}

function questionAbout(wanted: string[], sources: Traffic["tokens"]): HostQuestion {
  const hosts = [...withDownloadHosts(wanted)];
  const tokens = [...sources].filter(([host]) => hosts.includes(host));
  return { hosts, ...(tokens.length > 0 && { tokens: Object.fromEntries(tokens) }) };
}

/** Queues a question about the hosts that a command was refused. Returns remarks for the model. */
export async function reportTraffic({ used, refused, tokens, held }: Traffic, ctx: ToolContext): Promise<string[]> {
  await spendApprovals(ctx, withDownloadHosts([...used]));
  const asked = askedAbout(ctx);
  const refusals = [...refused.values()].map((one) =>
    one.address ? { ...one, reason: "not-allowed", entry: one.address } : one,
  );
  const unlisted = refusals.filter(({ reason }) => reason === "not-allowed").map(({ entry }) => entry);
  const hosts = [...new Set([...unlisted, ...tokens.keys()])].filter((host) => !asked.includes(host));
  if (hosts.length) {
    const question = questionAbout(hosts, tokens);
    await markAsked(ctx, question.hosts);
    ctx.follow(allowHostsTool, question);
  }

  const next = "the user is being asked. If a note then lists it, try again.";
  return [
    ...refusals.map(({ reason, entry, message }) => {
      if (reason !== "not-allowed") return message;
      return `The sandbox refused ${entry}, ${hosts.includes(entry) ? `and ${next}` : "which the user has not allowed."}`;
    }),
    ...[...held].map((entry) => `It was still waiting to reach ${entry}: ${next}`),
    ...hosts
      .filter((host) => !unlisted.includes(host))
      .map((host) => `${host} did not get the user's token, and the user is being asked. If it needs one, try again.`),
  ];
}
