// The requests of a call. Each is one step's effect, and gives an `McpReply` for the log.

import { setTimeout as sleep } from "node:timers/promises";
import {
  type CallToolRequestParams,
  type CallToolResult,
  type Tool as Definition,
  type ElicitRequestParams,
  isInputRequiredResult,
  ProtocolError,
  type RequestOptions,
  specTypeSchemas,
  UrlElicitationRequiredError,
} from "@modelcontextprotocol/client";
import type { DetailedTask, InputResponses } from "@modelcontextprotocol/client/ext/tasks";
import type { McpConnection } from "./connection.ts";

/** What a server wants from the client before it goes on, by keys of its own. */
export type InputRequests = Record<string, { method: string; params?: unknown }>;

export type McpReply =
  /** If it is `withheld`, the server's own result is in a document. */
  | { kind: "result"; result: CallToolResult; withheld?: true }
  /** The call is to be sent again, with answers. */
  | { kind: "input"; requests: InputRequests; state?: string }
  /** Revision 2025-11-25: the call was refused until the person has been to these pages. */
  | { kind: "visit"; requests: InputRequests }
  | { kind: "task"; id: string; interval?: number; requests?: InputRequests }
  /** An older revision's question. The call stays open, in this process alone, until the ticket is answered. */
  | { kind: "held"; ticket: string; question: ElicitRequestParams }
  /** The held call ended with its process or its connection. */
  | { kind: "forgotten" };

export type McpRequest = (connection: McpConnection, options: RequestOptions) => Promise<McpReply>;

export interface Answers {
  inputResponses?: InputResponses;
  requestState?: string;
}

const MAX_PAUSE_MS = 30_000;
const TASK_LIFE_MS = 7 * 86_400_000;

export const failure = (text: string): McpReply => ({
  kind: "result",
  result: { isError: true, content: [{ type: "text", text }] },
});

/** Tasks were part of revision 2025-11-25, and became an extension with other messages. */
const isLegacy = ({ client }: McpConnection) => client.getProtocolEra() !== "modern";

export const callTool =
  (definition: Definition, input: Record<string, unknown>, answers: Answers = {}): McpRequest =>
  async (connection, options) => {
    const params: CallToolRequestParams = { name: definition.name, arguments: input, ...answers };
    if (isLegacy(connection) && definition.execution?.taskSupport === "required") {
      const request = { method: "tools/call", params: { ...params, task: { ttl: TASK_LIFE_MS } } };
      const { task } = await connection.client.request(request, specTypeSchemas.CreateTaskResult, options);
      return { kind: "task", id: task.taskId, interval: task.pollInterval };
    }
    // The SDK would report a result that misses its schema as a failure, though the effect has happened.
    const toolDefinition = { ...definition, outputSchema: undefined };
    const outcome = await connection.tasks.callTool(params, { ...options, toolDefinition, allowInputRequired: true });
    if (outcome.kind === "task")
      return { kind: "task", id: outcome.task.taskId, interval: outcome.task.pollIntervalMs };
    const result: unknown = outcome.result;
    if (!isInputRequiredResult(result)) return { kind: "result", result: outcome.result };
    return { kind: "input", requests: result.inputRequests ?? {}, state: result.requestState };
  };

/** Older servers ask for a visit with an error. */
export function visitFor(error: unknown): McpReply | undefined {
  if (!(error instanceof UrlElicitationRequiredError) || !Array.isArray(error.elicitations)) return undefined;
  const requests = error.elicitations.map((params, at) => [at, { method: "elicitation/create", params }]);
  return requests.length ? { kind: "visit", requests: Object.fromEntries(requests) } : undefined;
}

/** Hands over any answers, and asks how the task stands. */
export const pollTask =
  (id: string, answers?: InputResponses): McpRequest =>
  async (connection, options) => {
    try {
      if (isLegacy(connection)) return await pollLegacyTask(id, connection, options);
      if (answers) await connection.tasks.update(id, answers, options);
      return replyOf(await connection.tasks.get(id, options));
    } catch (error) {
      if (!(error instanceof ProtocolError) || error.code !== -32602) throw error;
      return failure(`The server no longer knows the task ${id}, which may or may not have taken effect.`);
    }
  };

/** Polls until the task has ended or needs input. Each answer counts as progress. */
export const watchTask =
  (id: string, every: number): McpRequest =>
  async (connection, options) => {
    for (;;) {
      await sleep(Math.min(every, MAX_PAUSE_MS), undefined, { signal: options.signal });
      const reply = await pollTask(id)(connection, options);
      if (reply.kind !== "task" || reply.requests) return reply;
      options.onprogress?.({ progress: 0, message: "" });
    }
  };

function replyOf(task: DetailedTask): McpReply {
  const { taskId: id, pollIntervalMs: interval } = task;
  switch (task.status) {
    case "working":
      return { kind: "task", id, interval };
    case "input_required":
      return { kind: "task", id, interval, requests: task.inputRequests };
    case "completed":
      return { kind: "result", result: task.result as CallToolResult };
    case "failed":
      return failure(`The task failed: ${task.error.message}`);
    case "cancelled":
      return failure("The task was cancelled.");
  }
}

async function pollLegacyTask(taskId: string, { client }: McpConnection, options: RequestOptions): Promise<McpReply> {
  const params = { taskId };
  const task = await client.request({ method: "tasks/get", params }, specTypeSchemas.GetTaskResult, options);
  if (task.status === "working") return { kind: "task", id: taskId, interval: task.pollInterval };
  if (task.status === "cancelled") return failure("The task was cancelled.");
  try {
    // A task that needs input puts its question while this request is open.
    const result = await client.request({ method: "tasks/result", params }, specTypeSchemas.CallToolResult, options);
    return { kind: "result", result };
  } catch (error) {
    if (task.status !== "failed") throw error;
    return failure(`The task failed: ${task.statusMessage ?? "the server gave no reason."}`);
  }
}

export async function cancelTask(taskId: string, connection: McpConnection): Promise<void> {
  if (!isLegacy(connection)) return connection.tasks.cancel(taskId);
  await connection.client.request({ method: "tasks/cancel", params: { taskId } }, specTypeSchemas.CancelTaskResult);
}
