// Items, in the vocabulary of the Agent Client Protocol.

import { resolve } from "node:path";
import type { ContentBlock, SessionUpdate, ToolCall, ToolCallContent, ToolKind } from "@agentclientprotocol/sdk";
import { parsePatch } from "diff";
import { type Part, text, textOf } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import {
  type CallItem,
  type Change,
  changedPath,
  describeCall,
  detailOf,
  exitCodeOf,
  isAction,
  type TextItem,
  textField,
} from "../../transcript/items.ts";
import { attachedFile, attachedText } from "../turns/attachments.ts";
import { planIn } from "../turns/plan.ts";

const KINDS = new Map<string, ToolKind>([
  ["bash", "execute"],
  ["job", "execute"],
  ["read", "read"],
  ["write", "edit"],
  ["edit", "edit"],
  ["grep", "search"],
  ["glob", "search"],
  ["web_fetch", "fetch"],
  ["web_search", "fetch"],
  ["todo", "think"],
]);
const STATUS = { waiting: "pending", running: "in_progress", ok: "completed" } as const;
const TITLE_LENGTH = 200;

export function partOf(block: ContentBlock): Part {
  switch (block.type) {
    case "text":
      return text(block.text);
    case "image":
      return attachedFile(block.uri ?? "", block.mimeType, Buffer.from(block.data, "base64"));
    case "resource_link":
      return text(`[${block.name}](${block.uri})`);
    case "resource": {
      const { resource } = block;
      if ("text" in resource) return attachedText(resource.uri, resource.text);
      return attachedFile(resource.uri, resource.mimeType ?? "", Buffer.from(resource.blob, "base64"));
    }
    default:
      throw new PerdureError("unsupported-content", `A prompt cannot hold ${block.type}. Send text or an image.`);
  }
}

function blocksOf(parts: Part[]): ContentBlock[] {
  return parts.flatMap((part): ContentBlock[] => {
    if (part.type === "image") return [{ type: "image", mimeType: part.mediaType, data: part.data }];
    const text = textOf([part]);
    return text ? [{ type: "text", text }] : [];
  });
}

/** Editors read a call's content as Markdown, where a command's output would be garbled, or could load an image. */
export function verbatim(text: string): ToolCallContent {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return { type: "content", content: { type: "text", text: `${fence}\n${text}\n${fence}` } };
}

/** A preview may have been cut short, or a secret taken out of it. */
function parsed(patch: string) {
  try {
    return /^@@ /m.test(patch) ? parsePatch(patch)[0] : undefined;
  } catch {
    return undefined;
  }
}

/** Each hunk of a unified diff, as the text before and after. */
function diffsOf(path: string, patch: string): ToolCallContent[] {
  const file = parsed(patch);
  return (file?.hunks ?? []).map(({ lines }) => {
    const withEnds = lines.map((line, at) => (lines[at + 1]?.startsWith("\\") ? line : `${line || " "}\n`));
    const side = (mark: string) =>
      withEnds.flatMap((line) => (` ${mark}`.includes(line[0] ?? " ") ? line.slice(1) : [])).join("");
    return { type: "diff", path, oldText: file?.oldFileName === "/dev/null" ? null : side("-"), newText: side("+") };
  });
}

export function toolCallOf(item: CallItem, cwd: string): ToolCall {
  const { id, tool, input, status, result } = item;
  const kind = KINDS.get(tool) ?? "other";
  const path = kind === "read" || kind === "edit" ? textField(input, "path") : undefined;
  const subject = path ?? (kind === "search" ? textField(input, "pattern") : undefined);
  const title = subject ? `${tool} ${subject}` : describeCall(tool, input);
  const patch = String(detailOf(item, "diff") ?? (result.length ? "" : (item.preview ?? "")));
  const diffs = path && changedPath(item) ? diffsOf(resolve(cwd, path), patch) : [];
  const shown = blocksOf(result).map(
    (block): ToolCallContent => (block.type === "text" ? verbatim(block.text) : { type: "content", content: block }),
  );
  const failed = exitCodeOf(item) || !(status in STATUS);
  return {
    toolCallId: id,
    title: title.length > TITLE_LENGTH ? `${title.slice(0, TITLE_LENGTH).toWellFormed()}…` : title,
    kind,
    status: failed ? "failed" : STATUS[status as keyof typeof STATUS],
    rawInput: input,
    locations: path ? [{ path: resolve(cwd, path) }] : [],
    content: diffs.length ? diffs : shown,
  };
}

export const agentText = (text: string): SessionUpdate => ({
  sessionUpdate: "agent_message_chunk",
  content: { type: "text", text },
});

const linksOf = ({ id, sources = [] }: TextItem): SessionUpdate[] =>
  sources.map(({ url, title }) => ({
    sessionUpdate: "agent_message_chunk",
    content: { type: "resource_link", uri: url, name: title ?? url },
    messageId: id,
  }));

export function updatesOf(change: Change, cwd: string): SessionUpdate[] {
  switch (change.type) {
    case "item.started": {
      const { item } = change;
      if (item.kind === "call" && isAction(item)) return [{ sessionUpdate: "tool_call", ...toolCallOf(item, cwd) }];
      if (item.kind !== "message") return [];
      return blocksOf(item.parts).map((content) => ({
        sessionUpdate: "user_message_chunk",
        content,
        messageId: item.id,
      }));
    }
    case "item.updated":
    case "item.completed":
      if ("news" in change && change.news !== "allowed") return [];
      if (change.item.kind === "reply") return linksOf(change.item);
      return change.item.kind === "call" && isAction(change.item)
        ? [{ sessionUpdate: "tool_call_update", ...toolCallOf(change.item, cwd) }]
        : [];
    case "item.grew": {
      const { kind, id } = change.item;
      if (kind === "call" || kind === "input") return [];
      const sessionUpdate = kind === "reply" ? "agent_message_chunk" : "agent_thought_chunk";
      return [{ sessionUpdate, content: { type: "text", text: change.text }, messageId: id }];
    }
    case "record": {
      const entries = planIn(change)?.map(({ text, status }) => ({
        content: text,
        priority: "medium" as const,
        status: status === "done" ? ("completed" as const) : status,
      }));
      return entries ? [{ sessionUpdate: "plan", entries }] : [];
    }
    case "notice":
      return [{ sessionUpdate: "agent_thought_chunk", content: { type: "text", text: `\n${change.text}\n` } }];
    case "turn.ended": {
      const { status, error } = change.turn;
      return error && (status === "limit" || error.code === "content-refused")
        ? [agentText(`\n\n${error.message}`)]
        : [];
    }
    default:
      return [];
  }
}
