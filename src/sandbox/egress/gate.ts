import { lookup } from "node:dns/promises";
import { isIP, type Socket } from "node:net";
import type { HostPattern } from "../../policy/host.ts";
import { isInternal, isLocalhost, isPublic, type Objection, objectionTo, ownServer } from "./addresses.ts";
import { dial, dialThrough, upstreamFor } from "./dial.ts";
import { authorityOf, covers, type Destination, parseHostPattern, plainAddress } from "./hosts.ts";
import { serverPorts } from "./servers.ts";

/** What a command asked the proxy for. */
export interface Attempt extends Destination {
  /** The user name in the proxy's URL, which is the command's key. A hint: a command can forge it or leave it out. */
  key?: string;
}

/** A connection that is about to open. */
export interface Connection extends Attempt {
  /** The checked addresses, one of which it will go to. Empty if the user's own proxy carries it. */
  addresses: string[];
  /** Whether a credential will be sent on it. */
  credential: boolean;
}

export interface Refusal extends Attempt {
  /** Only `not-allowed` is fixed by allowing `entry`. */
  reason: "not-allowed" | Objection["reason"];
  /** The entry of an allow list that admits this destination alone. */
  entry: string;
  /** For an allowed name at a company's private address: the entry that a person may be asked to add. */
  address?: string;
  /** The cause and the remedy. Pass it on to the model, since few clients show why a tunnel was refused. */
  message: string;
}

export interface GateOptions {
  /** `PERDURE_HOME`, where servers register their ports. */
  home: string;
  /** Asked for each connection. An entry that is not a host admits nothing. */
  allowed(attempt: Attempt): readonly string[] | Promise<readonly string[]>;
  /** Awaited before the list is asked, so that a connection can wait for a person's answer. */
  hold?(attempt: Attempt): Promise<void>;
  /** Whether a registry's token may be added now. By default, none may. */
  mayUseToken?(attempt: Attempt): boolean;
  /** Awaited before each connection opens. If it throws, the connection does not open. */
  onConnect?(connection: Connection): void | Promise<void>;
  /** Awaited before the command is told, so a command that has ended has had all its refusals reported. */
  onRefused?(refusal: Refusal): void | Promise<void>;
  /** Gives a name's addresses. The system's resolver by default. */
  resolve?(host: string): Promise<string[]>;
}

/** The route to a destination that has passed every check. */
export interface Route {
  attempt: Attempt;
  addresses: string[];
  upstream?: URL;
}

export class Refused extends Error {
  override readonly name = "Refused";
}

const resolveWithSystem = async (host: string) => (await lookup(host, { all: true })).map(({ address }) => address);

/** Decides which connections may open, and opens them. Nothing else in the proxy reaches the network. */
export class Gate {
  readonly #options: GateOptions;
  readonly #open = new Map<Socket, Attempt>();

  constructor(options: GateOptions) {
    this.#options = options;
  }

  /** Finds the route to a destination, or throws `Refused`. */
  async route(attempt: Attempt): Promise<Route> {
    const { home, hold } = this.#options;
    // The user is not asked about a destination that could never be allowed.
    const isLoopback = isLocalhost(attempt.host) || /^127\.[\d.]+$|^::1$/.test(attempt.host);
    if (isLoopback && serverPorts(home).includes(attempt.port)) return this.#refuse(attempt, ownServer(attempt));
    await hold?.(attempt);
    // The list comes first, because even looking up a name carries data out.
    const allowed = await this.#listFor(attempt);
    if (!allowed) return this.#refuseUnlisted(attempt);

    const { host, port } = attempt;
    const rules = { allowed, serverPorts: serverPorts(home) };
    const isLocal = isIP(host) ? !isPublic(host) : isLocalhost(host);
    const upstream = isLocal ? undefined : upstreamFor(attempt);
    const found = await this.#addressesOf(host).catch((error) => {
      // Behind a company's proxy, often only that proxy can resolve public names.
      if (upstream) return [];
      throw error;
    });
    const [first = ""] = found;
    const isBlocked = found.length > 0 && found.every((address) => objectionTo(address, attempt, rules));
    const internal = isBlocked && isInternal(first) ? { ...attempt, host: first } : undefined;
    if (internal) {
      await hold?.(internal);
      rules.allowed = (await this.#listFor(attempt)) ?? [];
    }
    const objections = found.map((address) => objectionTo(address, attempt, rules));
    const addresses = found.filter((_, index) => !objections[index]);
    const objection = objections.find(Boolean);
    const asked = internal && { address: authorityOf(internal) };
    if (upstream && addresses.every(isPublic)) {
      // That proxy picks the address itself, so every address that it might pick has to pass.
      if (objection) return this.#refuse(attempt, { ...objection, ...asked });
      if (rules.serverPorts.includes(port)) return this.#refuse(attempt, ownServer(attempt));
      return { attempt, addresses: [], upstream };
    }
    if (objection && !addresses.length) return this.#refuse(attempt, { ...objection, ...asked });
    return { attempt, addresses };
  }

  /** Reports the connection, and then opens it. It is closed when `signal` aborts. */
  async open({ attempt, addresses, upstream }: Route, credential: boolean, signal: AbortSignal): Promise<Socket> {
    signal.throwIfAborted();
    await this.#options.onConnect?.({ ...attempt, addresses, credential });
    signal.throwIfAborted();
    const socket = await (upstream ? dialThrough(upstream, attempt, signal) : dial(attempt, addresses, signal));
    this.#open.set(socket, attempt);
    socket.on("error", () => socket.destroy()).on("close", () => this.#open.delete(socket));
    signal.addEventListener("abort", () => socket.destroy());
    // The list may have narrowed since the route was found, when there was no socket for `recheck` to cut.
    if (!(await this.#listFor(attempt))) return this.#refuseUnlisted(attempt);
    return socket;
  }

  async recheck(): Promise<void> {
    for (const [socket, attempt] of this.#open) if (!(await this.#listFor(attempt))) socket.destroy();
  }

  /** The allow list, if it admits the attempt. */
  async #listFor(attempt: Attempt): Promise<HostPattern[] | undefined> {
    const allowed = (await this.#options.allowed(attempt)).flatMap((entry) => parseHostPattern(entry) ?? []);
    return allowed.some((pattern) => covers(pattern, attempt)) ? allowed : undefined;
  }

  async #addressesOf(host: string): Promise<string[]> {
    if (isIP(host)) return [host];
    if (isLocalhost(host)) return ["127.0.0.1", "::1"];
    const addresses = await (this.#options.resolve ?? resolveWithSystem)(host);
    if (!addresses.length) throw new Error("the name has no address");
    return addresses.map(plainAddress);
  }

  #refuseUnlisted(attempt: Attempt): Promise<never> {
    const remedy = "The user can approve it, or add it to sandbox.network.allow.";
    const message = `${authorityOf(attempt)} is not on the sandbox's allow list. ${remedy}`;
    return this.#refuse(attempt, { reason: "not-allowed", message });
  }

  async #refuse(attempt: Attempt, why: Pick<Refusal, "reason" | "message" | "address">): Promise<never> {
    await this.#options.onRefused?.({ ...attempt, ...why, entry: authorityOf(attempt) });
    throw new Refused(why.message);
  }
}
