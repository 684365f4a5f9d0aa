// What clients are sent, in the vocabulary of Codex's app server.

import { resolve } from "node:path";
import { dataUrlOf, textOf } from "../../core/content.ts";
import type { Status } from "../../core/result.ts";
import { shellQuote } from "../../core/shell-quote.ts";
import { tokensOf, type Usage } from "../../core/usage.ts";
import type { SessionSetup } from "../../host/agents.ts";
import {
  type CallItem,
  type Change,
  changedPath,
  detailOf,
  type Item,
  isAction,
  type TranscriptTurn,
  textField,
} from "../../transcript/items.ts";
import { planIn } from "../turns/plan.ts";

declare const VERSION: string;

const CALL_STATUS = {
  waiting: "inProgress",
  running: "inProgress",
  ok: "completed",
  error: "failed",
  unknown: "failed",
  denied: "declined",
  cancelled: "declined",
} as const;
const TURN_STATUS = {
  running: "inProgress",
  completed: "completed",
  interrupted: "interrupted",
  failed: "failed",
  limit: "failed",
} as const;
const STEP_STATUS = { pending: "pending", in_progress: "inProgress", done: "completed" } as const;
const APPROVAL_POLICY = { never: "never", needed: "on-request", changes: "untrusted", always: "untrusted" } as const;
const SANDBOX_TYPE = { "read-only": "readOnly", "workspace-write": "workspaceWrite", off: "dangerFullAccess" } as const;

/** In place of a model or an effort: whatever the operator has set. */
export const DEFAULT = "default";

export const LISTED_MODEL = {
  id: DEFAULT,
  model: DEFAULT,
  displayName: DEFAULT,
  description: "The model that the server was given.",
  isDefault: true,
  hidden: false,
  defaultReasoningEffort: DEFAULT,
  supportedReasoningEfforts: [],
};

/** What rendering a thread's items depends on. */
export interface ItemContext {
  cwd: string;
  /** The client splits a command into words, as Codex's own do. It would show a bare `ls; rm x` as `'ls;' rm x`. */
  splits: boolean;
}

export const commandLine = (script: string, { splits }: ItemContext) =>
  splits ? `bash -c ${shellQuote(script)}` : script;

const seconds = (time?: number) => (time === undefined ? null : Math.floor(time / 1000));
const providerOf = (model = "") => model.split("/")[0];

export function threadOf(status: Status, turns: TranscriptTurn[] = [], splits = false, model = status.model) {
  const { session: id, title = "", workspace: cwd = "/" } = status;
  return {
    id,
    sessionId: id,
    preview: title,
    ephemeral: false,
    projectId: null,
    model: model ?? null,
    modelProvider: providerOf(model),
    createdAt: seconds(status.createdAt),
    updatedAt: seconds(status.updatedAt),
    status: threadStatusOf(status),
    cwd,
    cliVersion: VERSION,
    source: "appServer",
    turns: turns.map((turn) => turnOf(turn, { cwd, splits })),
  };
}

function threadStatusOf({ state, waiting }: Status) {
  const flags = waiting.flatMap(({ kind }) => {
    if (kind === "approval") return "waitingOnApproval";
    return kind === "question" || kind === "unknown-outcome" ? "waitingOnUserInput" : [];
  });
  return state === "idle" ? { type: "idle" } : { type: "active", activeFlags: [...new Set(flags)] };
}

/** The answer to starting, resuming or forking a thread. */
export function openedThread(status: Status, turns: TranscriptTurn[], setup: SessionSetup, splits: boolean) {
  const { model = status.model ?? "", sandbox, ask = "needed", effort = null } = setup;
  const thread = threadOf({ ...status, workspace: setup.cwd ?? status.workspace }, turns, splits, model);
  return {
    thread,
    model,
    modelProvider: providerOf(model),
    cwd: thread.cwd,
    approvalPolicy: APPROVAL_POLICY[ask],
    approvalsReviewer: "user",
    sandbox: { type: sandbox ? SANDBOX_TYPE[sandbox] : "externalSandbox" },
    reasoningEffort: effort,
  };
}

function turnOf({ id, status, items, error, startedAt, endedAt }: TranscriptTurn, view: ItemContext) {
  return {
    id,
    status: TURN_STATUS[status],
    items: items.flatMap((item) => itemOf(item, view) ?? []),
    error: error ? { message: error.message, additionalDetails: error.code } : null,
    startedAt: seconds(startedAt),
    completedAt: seconds(endedAt),
  };
}

function itemOf(item: Item, view: ItemContext) {
  const { id } = item;
  switch (item.kind) {
    case "message": {
      const content = item.parts.map((part) =>
        part.type === "image"
          ? { type: "image", url: dataUrlOf(part) }
          : { type: "text", text: textOf([part]), text_elements: [] },
      );
      return { type: "userMessage", id, clientId: item.sentAs ?? null, content };
    }
    case "reply":
      return { type: "agentMessage", id, text: item.text, ...(item.sources?.length && { sources: item.sources }) };
    case "reasoning":
      return { type: "reasoning", id, summary: item.text ? [item.text] : [], content: [] };
    case "notice":
      return item.code === "compacted" ? { type: "contextCompaction", id } : undefined;
    case "call":
      return isAction(item) ? { id, ...callOf(item, view) } : undefined;
    default:
      return undefined;
  }
}

const commandOf = ({ tool, input }: CallItem) => (tool === "bash" ? textField(input, "command") : undefined);

function callOf(item: CallItem, view: ItemContext) {
  const { cwd } = view;
  const { tool, input, result } = item;
  const [command, path, status] = [commandOf(item), changedPath(item), CALL_STATUS[item.status]];
  const ended = status !== "inProgress";
  if (command !== undefined) {
    const exitCode: number | null = Object(detailOf(item, "command")).exitCode ?? null;
    const outcome = { status: exitCode ? "failed" : status, aggregatedOutput: ended ? textOf(result) : null, exitCode };
    return { type: "commandExecution", command: commandLine(command, view), cwd, commandActions: [], ...outcome };
  }
  if (path !== undefined) {
    const diff = String(detailOf(item, "diff") ?? item.preview ?? "");
    // Of a new file, Codex gives the text itself in place of a diff.
    const added = diff.startsWith("--- /dev/null") ? textField(input, "content") : undefined;
    const kind = added === undefined ? { type: "update", move_path: null } : { type: "add" };
    return { type: "fileChange", status, changes: [{ path: resolve(cwd, path), kind, diff: added ?? diff }] };
  }
  const images = result.flatMap((part) =>
    part.type === "image" ? { type: "inputImage", imageUrl: dataUrlOf(part) } : [],
  );
  return {
    type: "dynamicToolCall",
    tool,
    arguments: input ?? null,
    status: status === "declined" ? "failed" : status,
    contentItems: ended ? [{ type: "inputText", text: textOf(result) }, ...images] : null,
    success: ended ? status === "completed" : null,
  };
}

const tokenUsageOf = (usage: Usage) => ({
  totalTokens: tokensOf(usage),
  inputTokens: usage.inputTokens,
  cachedInputTokens: usage.cachedTokens,
  outputTokens: usage.outputTokens,
  reasoningOutputTokens: 0,
});

/** The method and the parameters, without the thread's id, of the notification for a change. */
export function notificationOf(change: Change, view: ItemContext): [string, object] | undefined {
  const { turn, time } = change;
  const turnId = turn.id;
  switch (change.type) {
    case "turn.started":
    case "turn.ended": {
      const method = change.type === "turn.started" ? "turn/started" : "turn/completed";
      return [method, { turn: { ...turnOf({ ...turn, items: [] }, view), itemsView: "notLoaded" } }];
    }
    case "item.started":
    case "item.completed": {
      const item = itemOf(change.item, view);
      if (change.type === "item.started") return item && ["item/started", { turnId, item, startedAtMs: time }];
      return item && ["item/completed", { turnId, item, completedAtMs: time }];
    }
    case "item.grew": {
      const { item } = change;
      const delta = { turnId, itemId: item.id, delta: change.text };
      if (item.kind === "call") return commandOf(item) ? ["item/commandExecution/outputDelta", delta] : undefined;
      if (item.kind === "reply") return ["item/agentMessage/delta", delta];
      return item.kind === "input" ? undefined : ["item/reasoning/summaryTextDelta", { ...delta, summaryIndex: 0 }];
    }
    case "record": {
      const plan = planIn(change)?.map(({ text, status }) => ({ step: text, status: STEP_STATUS[status] }));
      return plan && ["turn/plan/updated", { turnId, plan }];
    }
    case "usage": {
      const tokenUsage = { total: tokenUsageOf(change.total), last: tokenUsageOf(change.last) };
      return ["thread/tokenUsage/updated", { turnId, tokenUsage }];
    }
    case "notice":
      return ["warning", { message: change.text }];
    default:
      return undefined;
  }
}
