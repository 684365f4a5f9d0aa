import { messageOf } from "../../core/errors.ts";
import { content, OutcomeUnknown, PerdureError, type SessionContext, type ToolContext, tool } from "../../index.ts";
import { MAX_FILE_BYTES, type Sandbox, SandboxLost } from "../../sandbox/sandbox.ts";
import type { RecoveryResult } from "../../tools/tool.ts";
import type { CodingContext } from "../coding-context.ts";
import { recordedSince } from "../records.ts";
import { inputOf } from "./input.ts";
import { overwrite } from "./overwrite.ts";
import { checkPlaceholders, REDACTED, refusal } from "./placeholders.ts";
import { replace, type TextEdit } from "./replace.ts";
import { changedSinceRead, hashOf, hasSeen, markSeen } from "./seen.ts";

/** Computes a file's new content. `before` is undefined if the file does not exist. */
type Rewrite<Input> = (before: Buffer | undefined, input: Input) => NewContent;

interface NewContent {
  bytes: Buffer;
  summary: string;
  /** It replaces all of the file, so the model must know what was there, and knows what is there afterwards. */
  whole?: boolean;
}

/** Logged before a file is replaced, so that recovery can tell from its content whether the write happened. */
interface WriteIntent {
  call: string;
  path: string;
  before?: string;
  after: string;
  summary: string;
  /** The model knows the whole of the new version. */
  seen?: boolean;
}

const INTENTS = "file-change";
const MAX_DIFF_CHARACTERS = 100_000;

export const writeTool = (coding: CodingContext) =>
  tool({
    name: "write",
    description: "Create a file, with any missing folders, or replace all of it.",
    input: inputOf<{ path: string; content: string }>(["path", "content"], {
      path: { type: "string" },
      content: { type: "string" },
    }),
    ...fileChangeTool<{ path: string; content: string }>(coding, (before, { path, content }) => {
      const bytes = overwrite(before, content);
      const kept = bytes.equals(Buffer.from(content)) ? "" : ", with the line ends and encoding that it had";
      const marker = content.includes(REDACTED) ? ` ${REDACTED} was written as it is. To copy a secret, use cp.` : "";
      const summary = `${before ? "Replaced" : "Created"} ${path} (${bytes.length} bytes)${kept}.${marker}`;
      return { bytes, summary, whole: true };
    }),
  });

export const editTool = (coding: CodingContext) =>
  tool({
    name: "edit",
    description:
      "Replace text in a file. old_string must match exactly, without read's line numbers, and only once unless replace_all.",
    input: inputOf<TextEdit & { path: string }>(["path", "old_string", "new_string"], {
      path: { type: "string" },
      old_string: { type: "string" },
      new_string: { type: "string" },
      replace_all: { type: "boolean" },
    }),
    ...fileChangeTool<TextEdit & { path: string }>(coding, (before, edit) => {
      if (!before) throw new PerdureError("file-not-found", `There is no ${edit.path}. To make it, use write.`);
      const { bytes, count } = replace(before, edit);
      return { bytes, summary: `Edited ${edit.path}${count > 1 ? ` in ${count} places` : ""}.` };
    }),
  });

/** The parts of a tool that `write` and `edit` share. */
function fileChangeTool<Input extends { path: string }>(coding: CodingContext, rewrite: Rewrite<Input>) {
  /** Works out the change to the file at the real path `path`, or refuses it. */
  async function plan(sandbox: Sandbox, path: string, input: Input, ctx: SessionContext) {
    const old = await contentOf(sandbox, path);
    const { bytes, summary, whole } = rewrite(old, input);
    const [before, after] = [old && hashOf(old), hashOf(bytes)];
    if (whole && before && before !== after && changedSinceRead(ctx, path, before)) {
      throw refusal(`${input.path} has changed since you read it. Read all of it again, or use edit.`);
    }
    if (old) checkPlaceholders(old, bytes, coding.redactor);
    const seen = whole || (before !== undefined && hasSeen(ctx, path, before));
    return { old, bytes, diff: await diffOf(input.path, old, bytes), intent: { path, before, after, summary, seen } };
  }

  return {
    subjects: ({ path }: Input, ctx: SessionContext) => coding.pathSubjects(path, "write", ctx),
    recovery: async (input: Input, ctx: ToolContext) =>
      recoverChange(await coding.sandbox(ctx), (old) => rewrite(old, input).bytes, ctx),
    async preview(input: Input, ctx: SessionContext) {
      try {
        const sandbox = await coding.sandbox(ctx);
        const { realPath } = await sandbox.stat(input.path);
        return coding.redactor.redact((await plan(sandbox, realPath, input, ctx)).diff);
      } catch (error) {
        return coding.redactor.redact(messageOf(error));
      }
    },
    async run(input: Input, ctx: ToolContext) {
      // Else it would make a folder named `~`, which is dangerous to remove.
      if (input.path.startsWith("~/")) throw new PerdureError("invalid-path", "~ is not expanded. Give the full path.");
      const sandbox = await coding.sandbox(ctx);
      const { realPath: path } = await sandbox.stat(input.path);
      return withFileQueue(path, async () => {
        const { old, bytes, diff, intent } = await plan(sandbox, path, input, ctx);
        const { recordFileChange } = await import("../history/save.ts");
        await recordFileChange(ctx, coding.confinement, { path, before: old, after: bytes });
        await ctx.remember(INTENTS, { call: ctx.callId, ...intent } satisfies WriteIntent, { local: true });
        ctx.signal.throwIfAborted();
        await sandbox
          .write(path, bytes, { key: ctx.idempotencyKey, replaces: intent.before ?? null })
          .catch((error) => {
            throw error instanceof SandboxLost ? new OutcomeUnknown(error.message) : error;
          });
        if (intent.seen) markSeen(ctx, path, intent.after);
        return content({ type: "text", text: intent.summary }, { type: "detail", kind: "diff", value: diff });
      });
    },
  };
}

async function recoverChange(
  sandbox: Sandbox,
  rewrite: (old: Buffer) => Buffer,
  ctx: ToolContext,
): Promise<RecoveryResult> {
  const intents = await recordedSince<WriteIntent>(ctx, INTENTS);
  const position = intents.findLastIndex(({ call }) => call === ctx.callId);
  const intent = intents[position];
  if (!intent) return { outcome: "not-done" };
  const { path, before, after, summary, seen } = intent;
  // A later change may have overwritten this one, but its intent records what this one left.
  const next = intents.slice(position + 1).find((later) => later.path === path);
  const now = next ? undefined : await contentOf(sandbox, path);
  const resultHash = next ? next.before : now && hashOf(now);
  if (resultHash === after) {
    if (seen && !next) markSeen(ctx, path, after);
    return { outcome: "done", output: summary };
  }
  if (resultHash === before) return { outcome: "not-done" };

  const copyPath = sandbox.copyPath(ctx.idempotencyKey);
  const copy = await contentOf(sandbox, copyPath).catch(() => undefined);
  const saved = copy && hashOf(copy) === before ? copy : undefined;
  if (saved && now && isHalfWritten(now, saved, rewrite(saved))) {
    await sandbox.write(path, saved, { replaces: resultHash });
    return { outcome: "not-done" };
  }
  const earlier = saved ? ` It may be half written. What it held before is in ${copyPath}` : "";
  return {
    outcome: "report",
    output: `The call was cut off, and something else has changed ${path} since. Read it.${earlier}`,
  };
}

/** Whether each byte is the old one, the new one or, after a power cut, missing. Anything else is somebody's edit. */
function isHalfWritten(now: Buffer, old: Buffer, next: Buffer): boolean {
  const fits = now.length >= Math.min(old.length, next.length) && now.length <= Math.max(old.length, next.length);
  return fits && now.every((byte, at) => byte === next[at] || byte === (old[at] ?? 0));
}

const queues = new Map<string, Promise<unknown>>();

/** Serialises changes to one file across all sessions in this process, so that none is lost. */
function withFileQueue<T>(path: string, change: () => Promise<T>): Promise<T> {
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

/** A unified diff, for people. */
async function diffOf(path: string, before: Buffer | undefined, after: Buffer): Promise<string> {
  const { createTwoFilesPatch, FILE_HEADERS_ONLY } = await import("diff");
  const options = { context: 3, maxEditLength: 3000, headerOptions: FILE_HEADERS_ONLY };
  const source = before ? path : "/dev/null";
  const patch = createTwoFilesPatch(source, path, `${before ?? ""}`, `${after}`, undefined, undefined, options);
  if (patch && patch.length <= MAX_DIFF_CHARACTERS) return patch;
  return `--- ${source}\n+++ ${path}\nToo large to show: from ${before?.length ?? 0} to ${after.length} bytes.\n`;
}
