import type { Status } from "../core/result.ts";
import type { Deletion } from "../runtime/deletion/delete.ts";
import type { Schedule } from "../runtime/schedules.ts";
import { RemoteSession } from "./session.ts";
import { type ClientOptions, Transport } from "./transport.ts";

interface Identity {
  tenant: string;
  user?: string;
  scopes: ("read" | "write" | "approve" | "sandbox" | "admin" | "chat")[];
  tools?: string[];
}

interface Token extends Identity {
  id: string;
  expires: number;
}

type TenantQuota = Partial<Record<"requestsPerMinute" | "concurrency" | "tokensPerDay" | "costPerDay", number>>;

type SessionFilter = {
  state?: "idle" | "waiting" | "suspended";
  agent?: string;
  owner?: string;
  /** Part of the name or title. */
  search?: string;
  /** Part of a message or reply. */
  said?: string;
  failed?: boolean;
  stuck?: boolean;
  /** When it was last updated: a day in UTC, as in `2026-01-31`, or an ISO 8601 time. Both ends are included. */
  since?: string;
  until?: string;
  archived?: boolean;
};

/** A client of `perdure serve`. It holds no connection, so there is nothing to close. */
export const connect = (options: ClientOptions) => new Client(new Transport(options));

export class Client {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** A handle on a session. It is created when it is first sent a message. */
  session(name: string): RemoteSession {
    return new RemoteSession(this.#transport, name);
  }

  /** All of the tenant's sessions, latest first, fetched a page at a time. */
  async *sessions(filter: SessionFilter = {}): AsyncGenerator<Status> {
    let page: { sessions: Status[]; next?: string } | undefined;
    do {
      page = await this.#transport.json("GET", ["sessions"], { query: { ...filter, cursor: page?.next } });
      yield* page?.sessions ?? [];
    } while (page?.next);
  }

  async schedules(): Promise<Schedule[]> {
    return (await this.#transport.json<{ schedules: Schedule[] }>("GET", ["schedules"])).schedules;
  }

  async unschedule(name: string): Promise<void> {
    await this.#transport.json("DELETE", ["schedules", name]);
  }

  /** Deletes a user's sessions, memory, schedules and tokens. `kept` lists what could not be removed. */
  deleteUser(user: string): Promise<Deletion> {
    return this.#transport.json("DELETE", ["users", user]);
  }

  /** Who the token stands for, with the tenant's quota and today's spend. */
  me(): Promise<Identity & { quota: TenantQuota; spent: { tokens: number; cost: number } }> {
    return this.#transport.json("GET", ["me"]);
  }

  createToken(request: Partial<Identity> & { expiresIn?: number | string } = {}): Promise<Token & { token: string }> {
    return this.#transport.json("POST", ["tokens"], { body: request });
  }

  async tokens(): Promise<Token[]> {
    return (await this.#transport.json<{ tokens: Token[] }>("GET", ["tokens"])).tokens;
  }

  async revokeToken(id: string): Promise<void> {
    await this.#transport.json("DELETE", ["tokens", id]);
  }

  async setQuota(tenant: string, quota: TenantQuota): Promise<void> {
    await this.#transport.json("PUT", ["quotas", tenant], { body: quota });
  }
}
