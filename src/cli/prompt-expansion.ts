// What only the local user's own input can do: name a custom command, and attach files with `@`.

import { resolve } from "node:path";
import type { ImagePart, Part } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { SessionClient } from "../daemon/api.ts";
import type { Launch } from "../host/launch.ts";
import { loadSettings } from "../settings/load.ts";
import { expandHome, isFile } from "../settings/paths.ts";
import { warn } from "./output.ts";
import { withImages } from "./prompt.ts";

const MENTION = /(?<![^\s(])@(?:"([^"\n]{1,1000})"|((?:\\ |\S){1,1000}))/g;
const MAX_ATTACHED = 20;

export const NOT_ATTACHED = "@ attaches no file to attempts or to a goal. The agent sees the path, and can read it.";

export interface ExpandedPrompt {
  text: string;
  message: string | Part[];
  /** The `read` calls that precede the message. They go through the gateway, so all rules for `read` apply. */
  reads: ReturnType<typeof attachmentsIn>;
}

/** Expands the custom command and the `@` mentions in the prompt of `perdure run`. */
export async function expandPrompt(
  { given, isTyped, piped, images }: { given: string; isTyped: boolean; piped: string; images: ImagePart[] },
  { agent, cwd = "." }: Launch,
): Promise<ExpandedPrompt> {
  const applies = isTyped && !agent;
  const call = applies ? parseCommand(given) : undefined;
  const command = call && (await customCommands(cwd)).commands.find(({ name }) => name === call.name);
  if (call && !command) warn(`There is no custom command /${call.name}, so the prompt is sent as it is.`);
  const text = [command ? command.prompt(call.args) : given, piped].filter(Boolean).join("\n\n");
  return { text, message: withImages(text, images), reads: applies ? attachmentsIn(given, cwd) : [] };
}

/** Only an idle session gets attachments, since a `read` call would wait for the running turn to end. */
export const isIdle = async (session: Pick<SessionClient, "exists" | "status">) =>
  !(await session.exists()) || (await session.status()).state === "idle";

/** The input of `read` for each file that a message names with `@`, and that exists. `#10-20` picks lines. */
export function attachmentsIn(text: string, workspace: string): { path: string; offset?: number; limit?: number }[] {
  const reads = [...text.matchAll(MENTION)].flatMap(([, quoted, bare = ""]) => {
    const whole = quoted ?? bare.replaceAll("\\ ", " ");
    const [, name = "", from, to = from] = /^(.*?)(?:[#:]L?(\d+)(?:-L?(\d+))?)?[.,:;?!)]*$/s.exec(whole) ?? [];
    const [exact, trimmed] = [expandHome(whole), expandHome(name)];
    if (isFile(resolve(workspace, exact))) return { path: exact };
    if (!isFile(resolve(workspace, trimmed))) return [];
    return { path: trimmed, ...(from && { offset: Number(from), limit: Math.max(1, Number(to) - Number(from) + 1) }) };
  });
  const distinct = [...new Map(reads.map((read) => [JSON.stringify(read), read])).values()];
  if (distinct.length <= MAX_ATTACHED) return distinct;
  throw new PerdureError(
    "invalid-prompt",
    `A message attaches at most ${MAX_ATTACHED} files. Name the rest without @.`,
  );
}

/** The custom commands and skills of a workspace. */
export async function customCommands(workspace: string) {
  const { findCommands } = await import("../coding/knowledge/commands.ts");
  const { resolveLocations } = await import("../coding/knowledge/locations.ts");
  const { parseRule } = await import("../policy/permission.ts");
  const denied = (loadSettings({ workspace }).settings.permissions?.deny ?? []).map(parseRule);
  const denyRead = denied.flatMap(({ tool, pattern }) => (tool === "read" && pattern) || []);
  return findCommands(resolveLocations({ workspace, denyRead }));
}

/** The name and the arguments of a message that is a slash command. */
export function parseCommand(text: string): { name: string; args: string } | undefined {
  const [, name, args = ""] = /^\/([\p{L}\p{N}_:-]+)(?:\s+(.*))?$/su.exec(text.trim()) ?? [];
  return name ? { name: name.toLowerCase(), args } : undefined;
}
