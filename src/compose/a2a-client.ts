import { type Message, type Part, SendMessageRequest, type Task, TaskState } from "@a2a-js/sdk";
import {
  type Client,
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from "@a2a-js/sdk/client";
import { messageOf, PerdureError } from "../core/errors.ts";
import { OutcomeUnknown } from "../tools/context.ts";

export type RemoteMessage = {
  message: string;
  contextId?: string;
  taskId?: string;
};

/** The state of a remote agent's task. */
export interface RemoteTask {
  state: "working" | "completed" | "input-required" | "auth-required" | "failed" | "canceled" | "rejected" | "unknown";
  /** Its artifacts and its last message. */
  text: string;
  taskId?: string;
  contextId?: string;
}

const STATES: Partial<Record<TaskState, RemoteTask["state"]>> = {
  [TaskState.TASK_STATE_SUBMITTED]: "working",
  [TaskState.TASK_STATE_WORKING]: "working",
  [TaskState.TASK_STATE_COMPLETED]: "completed",
  [TaskState.TASK_STATE_INPUT_REQUIRED]: "input-required",
  [TaskState.TASK_STATE_AUTH_REQUIRED]: "auth-required",
  [TaskState.TASK_STATE_FAILED]: "failed",
  [TaskState.TASK_STATE_CANCELED]: "canceled",
  [TaskState.TASK_STATE_REJECTED]: "rejected",
};

/** The errors which mean that the agent did not accept the message. */
const REFUSAL = /RequestMalformed|NotSupported|UnsupportedOperation|TaskNotFound|ExtensionSupportRequired/;

/** A connection to another server's agent, used for one step. */
export class RemoteAgent {
  readonly #client: Client;

  static async connect(url: string, headers: Record<string, string>, signal: AbortSignal): Promise<RemoteAgent> {
    const { origin, pathname } = new URL(url);
    const fetchImpl: typeof fetch = async (input, init) => {
      const request = new Request(input, init);
      // A card or a redirect could otherwise send this process, and its credentials, anywhere.
      const other = new URL(request.url).origin;
      if (other !== origin)
        throw refusal(`The card at ${origin} points to ${other}. If you trust that, give it as the url.`);
      for (const [name, value] of Object.entries(headers)) request.headers.set(name, value);
      const response = await fetch(request, { signal, redirect: "manual" });
      if (![401, 403, 429].includes(response.status)) return response;
      await response.body?.cancel();
      throw refusal(`${origin} answered ${response.status}. Check the tool's headers, and their rights and quota.`);
    };
    const options = { fetchImpl, legacyCompat: { enabled: true } };
    const transports = [new JsonRpcTransportFactory(options), new RestTransportFactory(options)];
    const factory = new ClientFactory({ transports, cardResolver: new DefaultAgentCardResolver(options) });
    const card = pathname.endsWith(".json")
      ? url
      : `${origin}${pathname.replace(/\/$/, "")}/.well-known/agent-card.json`;
    try {
      return new RemoteAgent(await factory.createFromUrl(card, ""));
    } catch (error) {
      if (error instanceof PerdureError) throw error;
      throw new PerdureError(
        "remote-unreachable",
        `Cannot read the agent card at ${origin}: ${causeOf(error)}. Check the url.`,
      );
    }
  }

  private constructor(client: Client) {
    this.#client = client;
  }

  async send({ message: text, contextId, taskId }: RemoteMessage, messageId: string): Promise<RemoteTask> {
    const message = { messageId, contextId, taskId, role: "ROLE_USER", parts: [{ text }] };
    const request = SendMessageRequest.fromJSON({
      message,
      configuration: { returnImmediately: true, historyLength: 0 },
    });
    try {
      return summaryOf(await this.#client.sendMessage(request));
    } catch (error) {
      if (error instanceof PerdureError || REFUSAL.test(Object(error).name)) throw error;
      throw new OutcomeUnknown(`The agent may have got the message: ${causeOf(error)}`);
    }
  }

  async poll(taskId: string): Promise<RemoteTask> {
    try {
      return summaryOf(await this.#client.getTask({ tenant: "", id: taskId, historyLength: 0 }));
    } catch (error) {
      if (!/TaskNotFound/.test(Object(error).name)) throw error;
      return { state: "unknown", text: "The agent no longer knows the task. It may have done some of it.", taskId };
    }
  }

  async cancel(taskId: string): Promise<void> {
    await this.#client.cancelTask({ tenant: "", id: taskId, metadata: undefined });
  }
}

const refusal = (message: string) => new PerdureError("remote-refused", message);
const causeOf = (error: unknown) => messageOf(Object(error).cause ?? error);

function summaryOf(reply: Task | Message): RemoteTask {
  const contextId = reply.contextId || undefined;
  if ("messageId" in reply) return { state: "completed", text: textOfParts(reply.parts), contextId };
  const { id: taskId, status, artifacts } = reply;
  const state = (status && STATES[status.state]) || "unknown";
  // Each poll's result is logged, so work in progress is left out.
  const parts =
    state === "working" ? [] : [...artifacts.flatMap(({ parts }) => parts), ...(status?.message?.parts ?? [])];
  return { state, text: textOfParts(parts), taskId, contextId };
}

function textOfParts(parts: Part[]): string {
  return parts
    .map(({ content, filename, mediaType }) => {
      if (content?.$case === "text") return content.value;
      if (content?.$case === "data") return JSON.stringify(content.value);
      if (content?.$case === "url") return `[${filename || "file"}](${content.value})`;
      if (content && /^text\/|json|xml/.test(mediaType))
        return `${filename}:\n${new TextDecoder().decode(content.value)}`;
      return `[The file ${filename} (${mediaType}) is not text, and was left out.]`;
    })
    .join("\n");
}
