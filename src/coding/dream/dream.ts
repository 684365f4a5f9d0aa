import { cut } from "../../context/render.ts";
import { milliseconds } from "../../core/duration.ts";
import { messageOf } from "../../core/errors.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import { agent, type Model, PerdureError, type Tool, type ToolContext, workflow } from "../../index.ts";
import { Memory, SCOPES } from "../knowledge/memory.ts";
import type { MemoryChange, MemoryScope } from "../knowledge/memory-folder.ts";
import { applyMemoryAction } from "../knowledge/memory-tool.ts";
import { RETRY } from "../records.ts";
import instructions from "./dreamer.md";
import { cursorKey, type Group, gather } from "./gather.ts";

export interface DreamInput {
  /** How far back to look: `"7d"` by default. Nothing is read twice. */
  since?: string;
  /** Applies at once what comes from sessions with no untrusted content. By default every change waits for review. */
  apply?: boolean;
}

export interface DreamReport {
  sessions: number;
  changes: (MemoryChange & Pick<Group, "workspace" | "user">)[];
  /** Why proposals were left out. */
  dropped: string[];
}

interface Proposal {
  scope: MemoryScope;
  name: string;
  old: string;
  text: string;
  sources: string[];
}

const NAME = "dream";
const MAX_PROPOSALS = 10;
const MAX_MEMORY_CHARACTERS = 16_000;

const TEXT = { type: "string" };
const strictObject = (properties: object) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});
const PROPOSAL = strictObject({
  scope: { ...TEXT, enum: [...SCOPES] },
  name: TEXT,
  old: TEXT,
  text: TEXT,
  sources: { type: "array", items: TEXT },
});
const PROPOSALS = strictObject({ changes: { type: "array", items: PROPOSAL } });

/**
 * A workflow that reads recent sessions and proposes changes to memory. It sees only the tenant of the session that it
 * runs in, and its model has no tools.
 */
export function dream({ model, home }: { model?: Model | string; home?: string } = {}): Tool<DreamInput, DreamReport> {
  const dreamer = agent({ name: "dreamer", model, instructions: instructions.trim(), output: PROPOSALS });
  return workflow({
    name: NAME,
    async run({ since = "7d", apply = false }: DreamInput, ctx) {
      const { tenant } = ctx.session;
      const read = () => gather(ctx, ctx.now() - milliseconds(since), NAME);
      const report: DreamReport = { sessions: 0, changes: [], dropped: [] };
      for (const group of await ctx.step("gather", read, RETRY)) {
        const memory = new Memory({ home, tenant, workspace: group.workspace, user: group.user });
        const prompt = await ctx.step("recall", () => promptOf(group, memory, tenant), RETRY);
        const { output, error } = await ctx.spawn(dreamer, prompt);
        if (!output) {
          report.dropped.push(`sessions that the model gave no usable answer on. ${error?.message ?? ""}`);
          continue;
        }
        for (const proposal of (output as { changes: Proposal[] }).changes.slice(0, MAX_PROPOSALS)) {
          const made = await ctx.step("propose", (step) => propose(proposal, group, memory, apply, step), RETRY);
          if (typeof made === "string") report.dropped.push(`${proposal.scope}/${proposal.name}: ${made}`);
          else if (made) report.changes.push({ ...made, workspace: group.workspace, user: group.user });
        }
        await ctx.step("mark read", (step) => markRead(group, step), RETRY);
        report.sessions += group.read.length;
      }
      return report;
    },
  }) as Tool<DreamInput, DreamReport>;
}

/** The scopes that a group may change. `project` needs a workspace, and on a shared store `user` needs a named user. */
const scopesOf = ({ workspace, user }: Group, tenant: string) =>
  SCOPES.filter((scope) => (scope === "project" ? workspace : user || tenant === DEFAULT_TENANT));

function promptOf(group: Group, memory: Memory, tenant: string): string {
  const sections = scopesOf(group, tenant).map((scope) => {
    const files = memory.names(scope).map((name) => `<${name}>\n${memory.read(scope, name)}</${name}>`);
    return `The ${scope} memory:\n${cut(files.join("\n"), MAX_MEMORY_CHARACTERS) || "(empty)"}`;
  });
  return [...sections, `Transcripts:\n${group.entries.map((entry) => JSON.stringify(entry)).join("\n")}`].join("\n\n");
}

/** Returns the change, or the reason that it was dropped. */
async function propose(proposal: Proposal, group: Group, memory: Memory, apply: boolean, ctx: ToolContext) {
  const { scope, name, old, text } = proposal;
  // Each source is quoted from the log, so a reviewer need not take the model's word for it.
  const cited = group.entries.filter(({ id }) => proposal.sources.includes(id));
  const sources = cited.map(({ id, from, text }) => `${id}, ${from}: ${text.slice(0, 160).toWellFormed()}`);
  if (!sources.length) return "It named no entry of the transcripts as its source.";
  if (!scopesOf(group, ctx.session.tenant).includes(scope)) return `Its sessions have no one ${scope}.`;
  const taint = group.tainted && `Its session had taken in untrusted content: ${group.tainted}`;
  const hold = taint || (apply ? undefined : "Proposed from recent sessions.");
  const edit = (current: string) =>
    applyMemoryAction(current, { action: old ? "replace" : "add", scope, name, old, text });
  try {
    return await memory.change({
      scope,
      name,
      edit,
      hold,
      sources,
      session: ctx.session.name,
      key: ctx.idempotencyKey,
    });
  } catch (error) {
    // A full queue or a bad disk stops the dream, so that these sessions are read again.
    if (error instanceof PerdureError && error.code === "invalid-memory") return messageOf(error).split("\n")[0];
    throw error;
  }
}

async function markRead({ read }: Group, { documents, session: { tenant } }: ToolContext): Promise<void> {
  for (const { id, seq } of read)
    await documents.swap(tenant, cursorKey(id), await documents.get(tenant, cursorKey(id)), `${seq}`);
}
