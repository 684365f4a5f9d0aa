import { hash } from "node:crypto";
import type * as a2a from "@a2a-js/sdk";
import {
  A2AError,
  PushNotificationNotSupportedError,
  TaskNotCancelableError,
  UnsupportedOperationError,
} from "@a2a-js/sdk/errors";
import type { A2ARequestHandler } from "@a2a-js/sdk/server";
import { z } from "zod";
import { json, type Part, text, textOf } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import { isEndUser, requireScope } from "../../host/caller.ts";
import type { Host } from "../../host/host.ts";
import type { SessionRow } from "../../host/notifications.ts";
import { answerOf } from "../../transcript/asking.ts";
import type { RouteContext } from "../route.ts";
import { attachedFile } from "../turns/attachments.ts";
import { SessionWatch } from "../turns/watch.ts";
import { asA2aError } from "./errors.ts";
import { listTasks } from "./listing.ts";
import { ANSWER, artifact, hasEnded, needsInput, part, TaskView } from "./tasks.ts";

const MAX_ID = 256;
const SETTLEMENT = z.object({ id: z.string(), decision: z.enum(["approve", "deny", "done", "retry", "failed"]) });

export interface HandlerContext {
  host: Host;
  card: a2a.AgentCard;
  /** Where the caller reached this server. */
  origin: string;
  /** The task goes on when nobody waits for the response any more. */
  requestSignal: RouteContext["requestSignal"];
}

const refusePush = () =>
  Promise.reject(
    new PushNotificationNotSupportedError("This agent sends no push notifications. Stream or poll the task."),
  );

/** Answers one request. The SDK's own handler keeps tasks in the process that runs them, and these must outlive it. */
export class Handler implements A2ARequestHandler {
  readonly #request: HandlerContext;

  constructor(request: HandlerContext) {
    this.#request = request;
  }

  getAgentCard = async (): Promise<a2a.AgentCard> => this.#request.card;
  getAuthenticatedExtendedAgentCard = () =>
    Promise.reject(new UnsupportedOperationError("This agent has no extended card."));
  createTaskPushNotificationConfig = refusePush;
  getTaskPushNotificationConfig = refusePush;
  listTaskPushNotificationConfigs = refusePush;
  deleteTaskPushNotificationConfig = refusePush;
  listTasks = (request: a2a.ListTasksRequest): Promise<a2a.ListTasksResponse> =>
    listTasks(this.#request, request).catch(this.#rethrow);
  sendMessage = (request: a2a.SendMessageRequest): Promise<a2a.Task> => this.#send(request).catch(this.#rethrow);
  getTask = (request: a2a.GetTaskRequest): Promise<a2a.Task> => this.#get(request).catch(this.#rethrow);
  cancelTask = (request: a2a.CancelTaskRequest): Promise<a2a.Task> => this.#cancel(request).catch(this.#rethrow);
  sendMessageStream = (request: a2a.SendMessageRequest): AsyncGenerator<a2a.StreamResponse> =>
    this.#withErrorMapping(this.#sendAndStream(request));
  resubscribe = (request: a2a.SubscribeToTaskRequest): AsyncGenerator<a2a.StreamResponse> =>
    this.#withErrorMapping(this.#resubscribe(request));

  async #send({ message, configuration }: a2a.SendMessageRequest): Promise<a2a.Task> {
    const view = await this.#acceptMessage(message);
    if (!configuration?.returnImmediately) {
      for await (const task of view.progress(this.#request.requestSignal)) if (needsInput(task)) break;
    }
    return view.task(configuration?.historyLength);
  }

  async *#sendAndStream({ message, configuration }: a2a.SendMessageRequest): AsyncGenerator<a2a.StreamResponse> {
    yield* this.#stream(await this.#acceptMessage(message), configuration?.historyLength);
  }

  async #get({ id, historyLength }: a2a.GetTaskRequest): Promise<a2a.Task> {
    return (await this.#view(id)).task(historyLength);
  }

  async *#resubscribe({ id }: a2a.SubscribeToTaskRequest): AsyncGenerator<a2a.StreamResponse> {
    const view = await this.#view(id);
    if (hasEnded(await view.task())) throw new UnsupportedOperationError("The task has ended. Get it instead.");
    yield* this.#stream(view);
  }

  async #cancel({ id }: a2a.CancelTaskRequest): Promise<a2a.Task> {
    const { requestSignal } = this.#request;
    const view = await this.#view(id);
    const task = await view.task();
    if (hasEnded(task)) throw new TaskNotCancelableError("The task has ended.");
    if (view.isBehind || (needsInput(task) && !task.history.length)) {
      throw new TaskNotCancelableError("The task waits behind another of its context. Settle or cancel that first.");
    }
    await view.session.interrupt();
    for await (const task of view.progress(requestSignal)) if (hasEnded(task)) break;
    return view.task();
  }

  /** The task, then its changes. Replies stream into the answer, and each replaces the one before. */
  async *#stream(view: TaskView, historyLength?: number): AsyncGenerator<a2a.StreamResponse> {
    let last: a2a.Task | undefined;
    let sent = "";
    for await (const task of view.progress(this.#request.requestSignal, historyLength)) {
      const place = { taskId: task.id, contextId: task.contextId, metadata: undefined };
      const update = (artifact: a2a.Artifact, append: boolean): a2a.StreamResponse => ({
        payload: { $case: "artifactUpdate", value: { ...place, artifact, append, lastChunk: hasEnded(task) } },
      });
      const { draft } = view;
      if (!last) yield { payload: { $case: "task", value: task } };
      else if (hasEnded(task)) yield* task.artifacts.map((whole) => update(whole, false));
      else if (draft !== sent) {
        const append = sent !== "" && draft.startsWith(sent);
        yield update(
          artifact(ANSWER, [part({ $case: "text", value: append ? draft.slice(sent.length) : draft })]),
          append,
        );
        sent = draft;
      }
      if (last && last.status?.state !== task.status?.state) {
        yield { payload: { $case: "statusUpdate", value: { ...place, status: task.status } } };
      }
      if (needsInput(task)) return;
      last = task;
    }
  }

  /** Every failure leaves through here, so that an end user gets no raw error. */
  readonly #rethrow = (error: unknown): never =>
    asA2aError(error instanceof A2AError ? error : this.#request.host.explain(error));

  async *#withErrorMapping(stream: AsyncGenerator<a2a.StreamResponse>): AsyncGenerator<a2a.StreamResponse> {
    try {
      yield* stream;
    } catch (error) {
      this.#rethrow(error);
    }
  }

  /** A message begins a task, or adds to the one that it names. A duplicate does neither. */
  async #acceptMessage(message: a2a.Message | undefined): Promise<TaskView> {
    const { host } = this.#request;
    if (!isEndUser(host.caller)) requireScope(host.caller, "read");
    if (!message?.messageId || message.messageId.length > MAX_ID) {
      throw new PerdureError("invalid-message", `The message needs a messageId of at most ${MAX_ID} characters.`);
    }
    if (!message.parts.length) throw new PerdureError("invalid-message", "The message has no parts. Give it one.");
    const { messageId: id, contextId, taskId } = message;
    const parts = message.parts.map(partOf);
    if (!taskId) {
      // A repeat must find the context that the first one made.
      const name = contextId || `a2a-${hash("sha256", JSON.stringify([host.caller.user, id])).slice(0, 32)}`;
      if (contextId) await this.#endFailedTurn(contextId);
      await host.session(name).send(parts, { id, queue: true });
      return this.#view(`${name}.${id}`);
    }
    const view = await this.#view(taskId);
    const task = await view.task();
    if (contextId && contextId !== task.contextId)
      throw new PerdureError("invalid-message", "The task has another context.");
    if (hasEnded(task))
      throw new UnsupportedOperationError("The task has ended. Send a message with its contextId alone.");
    if (view.isBehind) throw new UnsupportedOperationError("The task has not begun. Wait until it has.");
    if (needsInput(task)) await view.session.answerOnce(id, () => this.#answer(view, parts));
    else await view.session.send(parts, { id });
    return view;
  }

  /** The log keeps a failed turn open, and a new task would resume it, though its own task was reported as ended. */
  async #endFailedTurn(name: string): Promise<void> {
    const session = this.#request.host.session(name);
    const row = (await session.exists()) ? await session.row() : undefined;
    if (row?.index.state !== "suspended") return;
    // Only an error that is not retryable leaves a session suspended and not due. One that is held is always due.
    if (row.wakeAt === undefined || (await this.#hasJustFailed(row))) await session.interrupt();
  }

  /** A failure is reported before its process releases the session, so the next task can come in between. */
  async #hasJustFailed(row: SessionRow): Promise<boolean> {
    const { runtime } = this.#request.host;
    // An earlier task may have ended the turn already. In this order, its entries cannot be missed.
    if ((await runtime.store.inbox(row)).length) return false;
    const watch = new SessionWatch(runtime.attach(row.name, { tenant: row.tenant }));
    await watch.catchUp();
    const { turn, failure, epoch } = watch.transcript.state;
    return turn !== undefined && failure?.epoch === epoch && !failure.retryable;
  }

  /** Text answers a question. Any other wait needs a decision with its id, so that stray text cannot approve a call. */
  async #answer(view: TaskView, parts: Part[]): Promise<unknown> {
    const { session } = view;
    if (!isEndUser(this.#request.host.caller, "approve")) requireScope(this.#request.host.caller, "approve");
    const data = parts.find((part) => part.type === "json")?.value;
    const { id, decision } = SETTLEMENT.safeParse(data).data ?? {};
    if (decision === "approve") return session.approve(id);
    if (decision === "deny") return session.deny(id);
    if (decision) return session.resolve(id, { outcome: decision });
    const question = (await view.waits()).find(({ kind }) => kind === "question");
    if (question) return session.answer(question.id, data ?? answerOf(question, textOf(parts)));
    const remedy = 'Send a data part such as { "id": "w12", "decision": "approve" }, with the id from its status.';
    throw new PerdureError("invalid-message", `The task waits for a decision. ${remedy}`);
  }

  async #view(taskId: string): Promise<TaskView> {
    const { host, origin } = this.#request;
    const [, name, turnId] = /^([\p{L}\p{M}\p{N}_-]{1,128})\.(.+)$/su.exec(taskId) ?? [];
    const views = name ? await TaskView.all(host, name, origin, turnId) : [];
    if (!views[0]) throw new PerdureError("no-task", "There is no such task.");
    return views[0];
  }
}

/** A file's URL is passed on as text. Only the agent may fetch it, under its own rules. */
function partOf({ content, filename, mediaType }: a2a.Part): Part {
  switch (content?.$case) {
    case "text":
      return text(content.value);
    case "data":
      return json(content.value);
    case "raw":
      return attachedFile(filename, mediaType, content.value);
    case "url":
      return text(`[${filename || "file"}](${content.value})`);
    default:
      throw new PerdureError("invalid-message", "A part is empty. Give it text, data, raw or url.");
  }
}
