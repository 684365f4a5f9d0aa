import { createHash } from "node:crypto";
import { messageOf } from "../../core/errors.ts";
import { content, OutcomeUnknown, PerdureError, type SessionContext, type ToolContext, tool } from "../../index.ts";
import { MAX_FILE_BYTES, type Sandbox, SandboxLost } from "../../sandbox/sandbox.ts";
import type { Finding } from "../../tools/tool.ts";
import { recordedSince } from "../records.ts";
import type { Workbench } from "../workbench.ts";
import { inputOf } from "./input.ts";
import { type Replacement, replace } from "./replace.ts";

/** What a change makes of a file, which is undefined if it does not exist. */
type Rewrite<Input> = (before: Buffer | undefined, input: Input) => { bytes: Buffer; summary: string };

/** Logged before a file is replaced, so that its content tells afterwards whether it was. */
interface Intent {
  call: string;
  path: string;
  before?: string;
  after?: string;
  summary: string;
}

const INTENTS = "file-change";
const MAX_DIFF_CHARACTERS = 100_000;

export const writeTool = (bench: Workbench) =>
  tool({
    name: "write",
    description: "Create a file, with any missing folders, or replace all of it.",
    input: inputOf<{ path: string; content: string }>(["path", "content"], {
      path: { type: "string" },
      content: { type: "string" },
    }),
    ...changing<{ path: string; content: string }>(bench, (before, { path, content }) => {
      const bytes = Buffer.from(content);
      return { bytes, summary: `${before ? "Replaced" : "Created"} ${path} (${bytes.length} bytes).` };
    }),
  });

export const editTool = (bench: Workbench) =>
  tool({
    name: "edit",
    description:
      "Replace text in a file. old_string must match exactly, without read's line numbers, and only once unless replace_all.",
    input: inputOf<Replacement & { path: string }>(["path", "old_string", "new_string"], {
      path: { type: "string" },
      old_string: { type: "string" },
      new_string: { type: "string" },
      replace_all: { type: "boolean" },
    }),
    ...changing<Replacement & { path: string }>(bench, (before, edit) => {
      if (!before) throw new PerdureError("file-not-found", `There is no ${edit.path}. To make it, use write.`);
      const { bytes, count } = replace(before, edit);
      return { bytes, summary: `Edited ${edit.path}${count > 1 ? ` in ${count} places` : ""}.` };
    }),
  });

/** All that `write` and `edit` share. */
function changing<Input extends { path: string }>(bench: Workbench, rewrite: Rewrite<Input>) {
  return {
    subjects: ({ path }: Input, ctx: SessionContext) => bench.pathSubjects(path, "write", ctx),
    recovery: async (_: Input, ctx: ToolContext) => findChange(await bench.sandbox(ctx), ctx),
    async preview(input: Input, ctx: SessionContext) {
      try {
        const before = await contentOf(await bench.sandbox(ctx), input.path);
        return bench.redactor.redact(await diffOf(input.path, before, rewrite(before, input).bytes));
      } catch (error) {
        return bench.redactor.redact(messageOf(error));
      }
    },
    async run(input: Input, ctx: ToolContext) {
      // Else it would make a folder named `~`, which is dangerous to remove.
      if (input.path.startsWith("~/")) throw new PerdureError("invalid-path", "~ is not expanded. Give the full path.");
      const sandbox = await bench.sandbox(ctx);
      const { realPath: path } = await sandbox.stat(input.path);
      return inTurn(path, async () => {
        const before = await contentOf(sandbox, path);
        const { bytes, summary } = rewrite(before, input);
        const diff = await diffOf(input.path, before, bytes);
        const intent: Intent = { call: ctx.callId, path, before: hashOf(before), after: hashOf(bytes), summary };
        await ctx.remember(INTENTS, intent, { local: true });
        ctx.signal.throwIfAborted();
        await sandbox.write(path, bytes).catch((error) => {
          throw error instanceof SandboxLost ? new OutcomeUnknown(error.message) : error;
        });
        return content({ type: "text", text: summary }, { type: "detail", kind: "diff", value: diff });
      });
    },
  };
}

async function findChange(sandbox: Sandbox, ctx: ToolContext): Promise<Finding> {
  const intents = await recordedSince<Intent>(ctx, INTENTS);
  const place = intents.findLastIndex(({ call }) => call === ctx.callId);
  const intent = intents[place];
  if (!intent) return { outcome: "not-done" };
  const { path, before, after, summary } = intent;
  // The next change to the file saw what this one left, and may since have covered it.
  const next = intents.slice(place + 1).find((later) => later.path === path);
  const left = next ? next.before : hashOf(await contentOf(sandbox, path));
  if (left === after) return { outcome: "done", output: summary };
  if (left === before) return { outcome: "not-done" };
  return { outcome: "report", output: `The call was cut off, and something else has changed ${path} since. Read it.` };
}

const queues = new Map<string, Promise<unknown>>();

/** Changes to one file take turns, across all the sessions of this process, so that none is lost. */
function inTurn<T>(path: string, change: () => Promise<T>): Promise<T> {
  const result = (queues.get(path) ?? Promise.resolve()).then(change, change);
  const forget = () => queues.get(path) === result && queues.delete(path);
  queues.set(path, result);
  result.then(forget, forget);
  return result;
}

async function contentOf(sandbox: Sandbox, path: string): Promise<Buffer | undefined> {
  const { kind, size } = await sandbox.stat(path);
  if (kind === "missing") return undefined;
  if (size > MAX_FILE_BYTES) {
    throw new PerdureError("file-too-large", `${path} has over ${MAX_FILE_BYTES} bytes. Change it with a command.`);
  }
  return (await sandbox.read(path)).data;
}

const hashOf = (bytes?: Buffer) => bytes && createHash("sha256").update(bytes).digest("base64url");

/** A unified diff, for people. */
async function diffOf(path: string, before: Buffer | undefined, after: Buffer): Promise<string> {
  const { createTwoFilesPatch, FILE_HEADERS_ONLY } = await import("diff");
  const options = { context: 3, maxEditLength: 3000, headerOptions: FILE_HEADERS_ONLY };
  const source = before ? path : "/dev/null";
  const patch = createTwoFilesPatch(source, path, `${before ?? ""}`, `${after}`, undefined, undefined, options);
  if (patch && patch.length <= MAX_DIFF_CHARACTERS) return patch;
  return `--- ${source}\n+++ ${path}\nToo large to show: from ${before?.length ?? 0} to ${after.length} bytes.\n`;
}
