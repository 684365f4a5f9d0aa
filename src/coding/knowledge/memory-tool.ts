// The memory tool, and the notes that put each scope's memory in the prompt.

import { messageOf } from "../../core/errors.ts";
import { type Extension, PerdureError, type SessionContext, type Tool, tool } from "../../index.ts";
import type { Note } from "../../tools/extension.ts";
import { inputOf } from "../tools/input.ts";
import type { KnowledgeLocations } from "./locations.ts";
import { Memory, SCOPES } from "./memory.ts";
import type { MemoryScope } from "./memory-folder.ts";
import { noticeOncePerSession, withRetractions } from "./notices.ts";

interface MemoryInput {
  action: "read" | "add" | "replace" | "delete";
  name: string;
  scope?: MemoryScope;
  text?: string;
  old?: string;
}

/** For each scope. Files past this limit are listed by name only. */
const MAX_PROMPT_CHARACTERS = 8_000;
const MAX_NAMED_FILES = 200;

const memoryOf = ({ home, workspace }: KnowledgeLocations, ctx: SessionContext) =>
  new Memory({ home, workspace, tenant: ctx.session.tenant, user: ctx.user });

export function memoryNotes(locations: KnowledgeLocations): Extension {
  const notice = noticeOncePerSession();

  function noteOn(scope: MemoryScope, memory: Memory, ctx: SessionContext): Note[] {
    let room = MAX_PROMPT_CHARACTERS;
    const sections: string[] = [];
    for (const name of memory.names(scope).slice(0, MAX_NAMED_FILES)) {
      try {
        const text = memory.read(scope, name);
        const fits = text.length <= room;
        if (fits) room -= text.length;
        if (text) sections.push(fits ? `<${name}>\n${text}</${name}>` : `${name} is not shown. Read it if needed.`);
      } catch (error) {
        notice(ctx, `Skipped a memory: ${messageOf(error)}`);
      }
    }
    const heading = `Your ${scope} memory, as it now stands. It comes from earlier sessions, and may be out of date.`;
    return sections.length > 0 ? [{ topic: `Your ${scope} memory`, text: [heading, ...sections].join("\n") }] : [];
  }

  return {
    notes(ctx) {
      const memory = memoryOf(locations, ctx);
      const notes = SCOPES.flatMap((scope) => noteOn(scope, memory, ctx));
      return withRetractions(ctx, "memory", notes);
    },
  };
}

export function memoryTool(locations: KnowledgeLocations): Tool {
  return tool({
    name: "memory",
    description:
      "Keep lasting facts and preferences for later sessions, in named files. add appends text; replace swaps old for text. No secrets or task progress.",
    input: inputOf<MemoryInput>(["action", "name"], {
      action: { type: "string", enum: ["read", "add", "replace", "delete"] },
      name: { type: "string" },
      scope: { type: "string", enum: ["project", "user"], default: "project" },
      text: { type: "string" },
      old: { type: "string" },
    }),
    readOnly: ({ action }) => action === "read",
    recovery: "retry",
    async run(input, ctx) {
      const { action, name, scope = "project" } = input;
      const memory = memoryOf(locations, ctx);
      if (action === "read") return requireExisting(memory.read(scope, name), input);

      // Only untrusted content can poison later sessions, so private data alone does not hold a change.
      const hold = ctx.taint.untrusted && `The session had taken in untrusted content: ${ctx.taint.untrusted}`;
      const edit = (text: string) => applyMemoryAction(text, input);
      const change = await memory.change({
        scope,
        name,
        edit,
        hold,
        session: ctx.session.name,
        key: ctx.idempotencyKey,
      });
      if (!change) return "The memory already says that.";
      if (!change.held) return `Saved ${change.name} in ${scope} memory.`;
      ctx.notice(`A change to the memory ${change.name} waits for your review. Run: perdure memory review`);
      return "Held for the user's review, since this session has read untrusted content. Do not try again.";
    },
  });
}

/** No action rewrites a whole file, so what the user has just written in it is kept. */
export function applyMemoryAction(current: string, input: MemoryInput): string {
  const { action, name, old } = input;
  const text = input.text?.replaceAll("\r\n", "\n");
  if (action === "add") {
    if (!text?.trim()) throw new PerdureError("invalid-memory", "add needs text.");
    return `\n${current}`.includes(`\n${text.trim()}\n`) ? current : current + text;
  }
  requireExisting(current, input);
  if (action === "delete") return "";
  if (!old || text === undefined)
    throw new PerdureError("invalid-memory", 'replace needs old and text, which may be "".');
  const pieces = current.split(old);
  if (pieces.length === 2) return pieces.join(text);
  const count = pieces.length - 1;
  throw new PerdureError(
    "invalid-memory",
    `old must occur once in ${name}, not ${count} times. It now says:\n${current}`,
  );
}

function requireExisting(text: string, { name, scope = "project" }: MemoryInput): string {
  if (text) return text;
  throw new PerdureError("invalid-memory", `There is no ${JSON.stringify(name)} in ${scope} memory.`);
}
