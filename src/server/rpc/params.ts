// What clients send, in the vocabulary of Codex's app server. Fields that are not named here are ignored.

import { z } from "zod";
import { type Part, text } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import type { SessionSetup } from "../../host/agents.ts";
import { attachedFile } from "../turns/attachments.ts";
import { DEFAULT } from "./shapes.ts";

const DATA_URL = /^data:(image\/\w+);base64,/;
const SANDBOXES = {
  "read-only": "read-only",
  readOnly: "read-only",
  "workspace-write": "workspace-write",
  workspaceWrite: "workspace-write",
  "danger-full-access": "off",
  dangerFullAccess: "off",
} as const;
const ASKING = { untrusted: "changes", "on-request": "needed", "on-failure": "needed", never: "never" } as const;

/** These clients write `null` for what they leave out. */
const optional = <T extends z.ZodType>(schema: T) => schema.nullish().transform((value) => value ?? undefined);
const unlessDefault = <T extends z.ZodType>(schema: T) =>
  z.preprocess((given) => (given === DEFAULT ? null : given), optional(schema)).optional();
const oneOf = <K extends string, V>(meanings: Record<K, V>) =>
  z.enum(Object.keys(meanings) as K[]).transform((name) => meanings[name]);

const id = z.string().min(1).max(256);

const input = z
  .discriminatedUnion("type", [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({ type: z.literal("image"), url: z.string().regex(DATA_URL, "Give the image as a data: URL") }),
    z.object({ type: z.enum(["localImage", "mention", "skill"]), path: z.string() }),
  ])
  .array()
  .transform((items) => items.map(partOf));

/** The server opens no path and no URL for a client. The agent does, under its rules and in its sandbox. */
function partOf(item: { text: string } | { url: string } | { path: string }): Part {
  if ("text" in item) return text(item.text);
  if ("path" in item) return text(`Read the file ${item.path}`);
  const [prefix = "", mediaType = ""] = DATA_URL.exec(item.url) ?? [];
  return attachedFile("", mediaType, Buffer.from(item.url.slice(prefix.length), "base64"));
}

const NO_OPEN_NETWORK = "The sandbox reaches only allowed hosts. List them in the setting sandbox.network.allow";

const setupParams = z.object({
  cwd: optional(z.string()),
  model: unlessDefault(z.string().regex(/^[^/\s]+\/\S/, "Give provider/name, as in openai/gpt-5")),
  effort: unlessDefault(z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"])),
  sandbox: optional(oneOf(SANDBOXES)),
  sandboxPolicy: optional(
    z.object({ type: oneOf(SANDBOXES), networkAccess: optional(z.literal([false, "restricted"], NO_OPEN_NETWORK)) }),
  ),
  ephemeral: optional(z.literal(false, "Every thread is stored. Leave this out, and use perdure delete afterwards")),
  permissions: z.unknown().optional(),
  approvalPolicy: optional(oneOf(ASKING)),
  outputSchema: optional(z.record(z.string(), z.unknown())),
});

export function setupOf(given: z.output<typeof setupParams>): SessionSetup {
  const { cwd, model, effort, outputSchema, sandboxPolicy, sandbox = sandboxPolicy?.type, approvalPolicy } = given;
  const readOnly = given.permissions === ":read-only" ? "read-only" : undefined;
  return { cwd, model, effort, outputSchema, sandbox: readOnly ?? sandbox, ask: approvalPolicy };
}

const thread = z.object({ threadId: id });
const reopened = setupParams.extend({ threadId: id, excludeTurns: optional(z.boolean()) });
const message = { threadId: id, input, clientUserMessageId: optional(id) };

/** Filters of a list that no thread here meets: there are no sections, and a subagent's session is not listed. */
export const RELATIONS = ["sectionId", "parentThreadId", "ancestorThreadId", "attachedToThreadId"] as const;

/** Every method that is served. */
export const PARAMS = {
  initialize: z.object({
    clientInfo: z.object({ name: z.string() }),
    capabilities: optional(z.object({ optOutNotificationMethods: optional(z.string().array()) })),
  }),
  "thread/start": setupParams,
  "thread/resume": reopened,
  "thread/fork": reopened.extend({ lastTurnId: optional(id) }),
  "thread/read": thread.extend({ includeTurns: optional(z.boolean()) }),
  "thread/list": z.object({
    cursor: optional(z.string()),
    limit: optional(z.int().min(1)),
    archived: optional(z.boolean()),
    cwd: optional(z.union([z.string(), z.string().array()])),
    searchTerm: optional(z.string()),
    includedThreadIds: optional(id.array()),
    excludedThreadIds: optional(id.array()),
    ...Object.fromEntries(RELATIONS.map((name) => [name, optional(z.string())])),
  }),
  "thread/archive": thread,
  "thread/unarchive": thread,
  "thread/unsubscribe": thread,
  "turn/start": setupParams.extend({ ...message, clientTurnId: optional(id) }),
  "turn/steer": z.object({ ...message, expectedTurnId: id }),
  "turn/interrupt": thread.extend({ turnId: optional(z.string()) }),
  "account/read": z.object({}),
  "config/read": z.object({}),
  "configRequirements/read": z.object({}),
  "model/list": z.object({}),
  "skills/list": z.object({}),
};

export type RpcMethod = keyof typeof PARAMS;
export type RpcParams<M extends RpcMethod> = z.output<(typeof PARAMS)[M]>;

export function parseParams(method: RpcMethod, given: unknown): unknown {
  const parsed = PARAMS[method].safeParse(given ?? {});
  if (parsed.success) return parsed.data;
  const issues = parsed.error.issues
    .slice(0, 5)
    .map(({ path, message }) => `${path.join(".") || "params"}: ${message}`);
  throw new PerdureError("invalid-params", `${method} was given wrong parameters. ${issues.join("; ")}.`);
}
