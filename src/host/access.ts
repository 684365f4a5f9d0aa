// Decides who may do what to a session, from their scopes, the session's owner and the app's `authorize`.

import { PerdureError } from "../core/errors.ts";
import type { Waiting } from "../core/events.ts";
import { ownerOf } from "../store/session-owners.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { type Caller, isEndUser, requireScope, type Scope } from "./caller.ts";

export type Action = "read" | "create" | "write" | "approve" | "sandbox" | "delete";

export interface AccessRequest {
  caller: Caller;
  action: Action;
  /** For a subagent's session, the one at the root of its tree. */
  session: { name: string; agent: string; owner?: string };
  /** With `approve`: what is being answered, and the input that the approver put in its place, if any. */
  wait?: Waiting;
  input?: unknown;
}

/**
 * `false` denies. `"grant"` lets an end user do what they otherwise could not. Anything else leaves it to the scopes.
 */
export type Authorize = (request: AccessRequest) => AuthorizeResult | Promise<AuthorizeResult>;
type AuthorizeResult = boolean | "grant" | undefined;

export type AccessDetails = Pick<AccessRequest, "wait" | "input"> & {
  /** Owning the session is not enough for an end user. */
  needsGrant?: boolean;
};

const scopeOf = (action: Action): Scope => (action === "create" || action === "delete" ? "write" : action);

export const noSession = (name: string) =>
  new PerdureError("no-session", `There is no session named ${name}. Send it a message to create it.`);

export class Access {
  readonly #store: Store;
  readonly #caller: Caller;
  readonly #authorize?: Authorize;

  constructor(store: Store, caller: Caller, authorize?: Authorize) {
    this.#store = store;
    this.#caller = caller;
    this.#authorize = authorize;
  }

  /** Throws unless the caller has the action's scope, or is an end user, who may do it to some sessions. */
  requireScope(action: Action): void {
    const scope = scopeOf(action);
    if (action === "sandbox" || !isEndUser(this.#caller, scope)) requireScope(this.#caller, scope);
  }

  async allows(action: Action, row: SessionRow, details?: AccessDetails): Promise<boolean> {
    const asEndUser = isEndUser(this.#caller, scopeOf(action));
    if (!asEndUser && !this.#authorize) return true;
    if (asEndUser && row.parent) return false;
    const root = await this.#rootOf(row);
    const session = { name: root.name, agent: root.index.agent, owner: await ownerOf(this.#store.documents, root) };
    return this.allowsOn(action, session, details);
  }

  /** As `allows`, for a session that may not exist yet. */
  async allowsOn(action: Action, session: AccessRequest["session"], { needsGrant, ...details }: AccessDetails = {}) {
    const caller = this.#caller;
    const decision = await this.#authorize?.({ caller, action, session, ...details });
    // Plain JavaScript may give null, 0 or "" for a condition that does not hold.
    if (!decision && decision !== undefined) return false;
    if (decision === "grant" || !isEndUser(caller, scopeOf(action))) return true;
    return !needsGrant && session.owner !== undefined && session.owner === caller.user;
  }

  /** A session that the caller may not read is reported as not found. */
  async check(action: Action, row: SessionRow, details?: AccessDetails): Promise<void> {
    if (await this.allows(action, row, details)) return;
    if (action === "read" || !(await this.allows("read", row))) throw noSession(row.name);
    const what = details?.wait ? `answer ${details.wait.id} of` : VERBS[action];
    throw new PerdureError("forbidden", `You may not ${what} the session ${row.name}. Ask someone who may.`);
  }

  async #rootOf(row: SessionRow): Promise<SessionRow> {
    const parent = row.parent && (await this.#store.find(row.tenant, { id: row.parent }));
    return parent ? this.#rootOf(parent) : row;
  }
}

const VERBS = {
  create: "create",
  write: "write to",
  approve: "answer",
  sandbox: "use the sandbox of",
  delete: "delete",
};
