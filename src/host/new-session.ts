// Which agent, owner and workspace a caller's new session gets, and whether they may have it.

import { PerdureError } from "../core/errors.ts";
import { isWorkflow } from "../runtime/agents.ts";
import { rootOwner } from "../store/session-owners.ts";
import type { SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import type { Tool } from "../tools/tool.ts";
import { privateWorkspace } from "../workspace/folder-name.ts";
import { Access } from "./access.ts";
import type { CreateOptions } from "./agents.ts";
import { READ_ONLY, WORKFLOW } from "./agents.ts";
import { type Caller, defaultOwner, isEndUser } from "./caller.ts";
import type { HostOptions } from "./options.ts";
import { storedSession } from "./stored-session.ts";
import { workspaceFor } from "./workspaces.ts";

export type NewSessionOptions = CreateOptions & { owner?: string };

/** `checkFirst` may refuse the message that the session is for, and then no session is stored. */
export async function createSession(
  host: HostOptions,
  caller: Caller,
  name: string,
  { agent, workspace: named, readOnly, owner = defaultOwner(caller) }: NewSessionOptions,
  checkFirst?: (subject: Agent | Tool) => Promise<void>,
): Promise<void> {
  const { runtime, agents, offered, authorize } = host;
  const { tenant } = caller;
  const asEndUser = isEndUser(caller, "write");
  const asked = asEndUser ? privateWorkspace(owner ?? "", name) : named;
  const checked = agents.hasWorkspaces ? workspaceFor(host, tenant, name, asked) : undefined;
  const request = { tenant, name, readOnly, workspace: checked };
  const created = await agents.create({ ...request, agent });
  const { workspace = checked, agent: subject } = created;
  // A server's other agents, and its workflows, may be meant for staff.
  const isOffered = async () =>
    subject.name === offered ||
    (!isWorkflow(subject) && (agent === undefined || (await agents.create(request)).agent.name === agent));
  const needsGrant = asEndUser && !(await isOffered());
  const access = new Access(runtime.store, caller, authorize);
  if (!(await access.allowsOn("create", { name, agent: subject.name, owner }, { needsGrant }))) {
    throw new PerdureError("forbidden", `You may not start a session of ${subject.name}. Ask someone who may.`);
  }
  await checkFirst?.(subject);
  const records = { ...created.records, ...(isWorkflow(subject) && { [WORKFLOW]: true }) };
  await runtime.session(subject as Agent, name, { tenant, owner, workspace, records }).create();
}

/** A session that exists keeps its owner and its rights, so a request that counts on others is refused. */
export async function checkIsAsAsked(host: HostOptions, row: SessionRow, asked: NewSessionOptions): Promise<void> {
  const { store } = host.runtime;
  const refuse = (cause: string, wanted: string) =>
    new PerdureError("name-taken", `The session ${row.name} exists, and ${cause}. Choose another name for ${wanted}.`);
  const owner = await rootOwner(store, row);
  if (asked.owner !== undefined && owner !== asked.owner)
    throw refuse(`has ${owner === undefined ? "no" : "another"} owner`, `a session of ${asked.owner}`);
  const stored = asked.readOnly && (await storedSession(store, row.name, row.tenant));
  if (!stored) return;
  const { sandbox } = await host.agents.setupOf(stored);
  const mayWrite = sandbox ? sandbox !== "read-only" : !host.agents.hasWorkspaces || stored.recall(READ_ONLY) === false;
  if (mayWrite) throw refuse("may write", "a read-only session");
}
