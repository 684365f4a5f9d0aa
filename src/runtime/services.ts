import type { Delta, Event } from "../core/events.ts";
import type { Store } from "../store/store.ts";
import type { Clock } from "../tools/clock.ts";
import type { Extension } from "../tools/extension.ts";
import type { Tool } from "../tools/tool.ts";
import type { Agents } from "./agents.ts";
import type { Resources } from "./resources.ts";
import type { SharedLimits } from "./shared-limits.ts";

/** Whom a call acts for. */
export interface CredentialRequest {
  tenant: string;
  session: string;
  agent: string;
  user?: string;
  tool: string;
}

/** Receives a session's deltas, and its events once they are on disk. */
export type Listener = (event: Event | Delta, session: { name: string; tenant: string }) => void;

/** What the sessions of one runtime share. */
export interface Services {
  store: Store;
  clock: Clock;
  agents: Agents;
  extensions: readonly Extension[];
  resources: Resources;
  limits: SharedLimits;
  /** Tools that were given to `session.call`, and belong to no agent. */
  orderedTools: Map<string, Tool>;
  listeners: Set<Listener>;
  credentials?(request: CredentialRequest): unknown;
  /** Whether `ctx.wake` starts turns. Only a process that runs sessions in the background sets it. */
  wakes?: boolean;
  /** Aborts when the runtime closes. */
  closed: AbortSignal;
}
