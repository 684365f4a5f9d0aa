// A session's version and the location of its files, which every process that runs it must honour.

import { recall } from "../core/state.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { firstAgent, type StoredSession, versionOf } from "../runtime/agents.ts";
import { Log } from "../runtime/log.ts";
import type { Store } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { SAVED, type Saved } from "../workspace/records.ts";

/** How long an idle session keeps its copy in a process that runs many. */
export const PAUSE_AFTER_MS = 600_000;

export interface Moving {
  /** Gives a copy to a session that has had none yet, too. */
  moveWorkspaces?: boolean;
  /** In milliseconds. Without it, a copy lasts as long as the process. */
  pauseAfter?: number;
  /** The copy is only looked at, perhaps while the session runs in another. */
  reading?: boolean;
}

/** A session in the form that `resolve` gets, if it exists. */
export async function storedSession(
  store: Store,
  name: string,
  tenant = DEFAULT_TENANT,
): Promise<StoredSession | undefined> {
  const row = await store.find(tenant, { name: name.normalize() });
  if (!row) return undefined;
  const { state } = await new Log(store, row).load();
  const model = state.config?.model;
  const facts = { name: row.name, tenant, agent: firstAgent(row, state), model, workspace: row.workspace, store };
  return { ...facts, version: versionOf(state), recall: (namespace) => recall(state, namespace) };
}

/** The copy that a session works in, and the extension that saves it. Nothing, if it works in the workspace itself. */
export async function copyFor({ store, tenant, name, recall }: StoredSession, workspace: string, moving: Moving = {}) {
  const saved = recall<Saved>(SAVED);
  const row = store && !store.file && (saved || moving.moveWorkspaces) && (await store.find(tenant, { name }));
  if (!row) return undefined;
  const { copies, readingCopies } = await import("./copies.ts");
  return (moving.reading ? readingCopies() : copies()).enter(store, row, {
    workspace,
    saved,
    pauseAfter: moving.pauseAfter,
  });
}

/** Why a session may not run on this agent: there is a rollout, and the session belongs to another version. */
export async function versionError(session: StoredSession, agent: Agent): Promise<Error | undefined> {
  if (!session.store || (agent.version ?? session.version) === undefined) return undefined;
  const { rolloutError } = await import("../cluster/versions.ts");
  return rolloutError(session.store.documents, session, agent);
}
