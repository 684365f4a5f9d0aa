import { randomUUID } from "node:crypto";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";
import { codeOf, messageOf, PerdureError } from "../../core/errors.ts";
import type { Host } from "../../host/host.ts";
import { EditorSession } from "./editor-session.ts";
import { partOf } from "./updates.ts";

declare const VERSION: string;

const MODES = [
  { id: "default", name: "Default", description: "Edit files and run commands in the sandbox." },
  { id: "plan", name: "Plan", description: "Look and plan, and change nothing." },
];

const CAPABILITIES: acp.AgentCapabilities = {
  loadSession: true,
  promptCapabilities: { image: true, embeddedContext: true },
  mcpCapabilities: { http: true, sse: true },
  sessionCapabilities: { list: {}, resume: {}, close: {} },
};

/** Serves one editor, until it leaves. */
export async function serveAcp(host: Host, input: Readable, output: Writable): Promise<void> {
  const editor = new Editor(host);
  const connection = acp
    .agent({ name: "perdure" })
    .onRequest("initialize", () => ({
      protocolVersion: acp.PROTOCOL_VERSION,
      agentInfo: { name: "perdure", title: "Perdure", version: VERSION },
      agentCapabilities: CAPABILITIES,
      authMethods: [],
    }))
    .onRequest("session/new", ({ params, client }) => withRequestErrors(editor.create(params, client)))
    .onRequest("session/load", ({ params, client }) => withRequestErrors(editor.open(params, client, { replay: true })))
    .onRequest("session/resume", ({ params, client }) =>
      withRequestErrors(editor.open(params, client, { replay: false })),
    )
    .onRequest("session/list", ({ params }) => withRequestErrors(editor.list(params)))
    .onRequest("session/set_mode", ({ params }) => withRequestErrors(editor.setMode(params)))
    .onRequest("session/prompt", ({ params }) => withRequestErrors(editor.prompt(params)))
    .onRequest("session/close", ({ params }) => withRequestErrors(editor.close(params)))
    .onNotification("session/cancel", ({ params }) => editor.cancel(params))
    .connect(acp.ndJsonStream(Writable.toWeb(output), Readable.toWeb(input) as ReadableStream<Uint8Array>));
  await connection.closed;
  if (!(connection.signal.reason instanceof acp.MessageTooLargeError)) return;
  const cause = `The editor sent a message of over ${acp.DEFAULT_MAX_MESSAGE_BYTES} bytes, which ends the connection`;
  throw new PerdureError("too-large", `${cause}. Load the session again, and attach less.`);
}

/** The SDK would answer any other error with just "Internal error". */
function withRequestErrors<T>(answer: Promise<T>): Promise<T> {
  return answer.catch((error) => {
    const code = codeOf(error, "unexpected");
    const { resourceNotFound, invalidParams, internalError } = acp.RequestError;
    const wrong = /^(invalid-|unsupported-|forbidden$)/.test(code) ? invalidParams : internalError;
    throw new acp.RequestError((code === "no-session" ? resourceNotFound : wrong)().code, messageOf(error), { code });
  });
}

function settingsOf(server: acp.McpServer) {
  const byName = (pairs: { name: string; value: string }[]) =>
    Object.fromEntries(pairs.map(({ name, value }) => [name, value]));
  if ("command" in server) return { command: server.command, args: server.args, env: byName(server.env) };
  return { type: server.type, url: server.url, headers: byName(server.headers) };
}

/** Handles one editor's requests. */
class Editor {
  readonly #host: Host;
  readonly #sessions = new Map<string, EditorSession>();

  constructor(host: Host) {
    this.#host = host;
  }

  async create({ cwd, mcpServers }: acp.NewSessionRequest, client: acp.AgentContext): Promise<acp.NewSessionResponse> {
    const sessionId = randomUUID();
    await this.#host.create(sessionId, { cwd });
    return { sessionId, ...(await this.open({ sessionId, cwd, mcpServers }, client, { replay: false })) };
  }

  async open(request: acp.ResumeSessionRequest, client: acp.AgentContext, { replay }: { replay: boolean }) {
    const { sessionId, cwd, mcpServers = [] } = request;
    this.#host.equip(sessionId, Object.fromEntries(mcpServers.map((server) => [server.name, settingsOf(server)])));
    const setup = await this.#host.configure(sessionId, { cwd });
    const session = this.#host.session(sessionId);
    const currentModeId = (await session.recall("plan")) ? "plan" : "default";
    this.#sessions.get(sessionId)?.close();
    this.#sessions.set(sessionId, await EditorSession.open(session, client, setup.cwd ?? cwd, replay));
    // Plan mode is the coding agent's, and only that agent's sandbox is known.
    return setup.sandbox ? { modes: { currentModeId, availableModes: MODES } } : {};
  }

  async list({ cwd, cursor }: acp.ListSessionsRequest): Promise<acp.ListSessionsResponse> {
    const { sessions, next } = await this.#host.list({ workspace: cwd ?? undefined, cursor: cursor ?? undefined });
    const listed = sessions.flatMap(({ session: sessionId, workspace: cwd, title, updatedAt }) =>
      cwd ? { sessionId, cwd, title, updatedAt: new Date(updatedAt).toISOString() } : [],
    );
    return { sessions: listed, nextCursor: next };
  }

  async setMode({ sessionId, modeId }: acp.SetSessionModeRequest) {
    this.#opened(sessionId);
    const { sandbox } = await this.#host.configure(sessionId, {});
    if (!sandbox || MODES.every(({ id }) => id !== modeId)) {
      throw new PerdureError("invalid-mode", `This agent has no mode "${modeId}". Use one that the session lists.`);
    }
    await this.#host.session(sessionId).remember("plan", modeId === "plan");
    return {};
  }

  async prompt({ sessionId, prompt }: acp.PromptRequest): Promise<acp.PromptResponse> {
    return { stopReason: await this.#opened(sessionId).prompt(prompt.map(partOf)) };
  }

  async cancel({ sessionId }: acp.CancelNotification): Promise<void> {
    await this.#sessions.get(sessionId)?.cancel();
  }

  async close({ sessionId }: acp.CloseSessionRequest) {
    await this.cancel({ sessionId });
    this.#sessions.get(sessionId)?.close();
    this.#sessions.delete(sessionId);
    return {};
  }

  #opened(sessionId: string): EditorSession {
    const opened = this.#sessions.get(sessionId);
    if (opened) return opened;
    throw new PerdureError(
      "no-session",
      `The session ${sessionId} is not open. Send session/new or session/load first.`,
    );
  }
}
