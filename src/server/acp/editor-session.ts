import { randomUUID } from "node:crypto";
import type {
  AgentContext,
  PermissionOption,
  RequestPermissionRequest,
  SessionUpdate,
  StopReason,
  ToolCallUpdate,
} from "@agentclientprotocol/sdk";
import { type Part, textOf } from "../../core/content.ts";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { Waiting } from "../../core/events.ts";
import type { HostSession } from "../../host/session.ts";
import { answerOf, describeWait, OUTCOMES } from "../../transcript/asking.ts";
import type { Change, TranscriptTurn } from "../../transcript/items.ts";
import { type OpenWait, SessionWatch, unlessLate } from "../turns/watch.ts";
import { agentText, toolCallOf, updatesOf, verbatim } from "./updates.ts";

interface PendingPrompt {
  /** The turn whose end answers it. */
  turn: string;
  /** It is in the inbox. */
  sent: Promise<unknown>;
  cancelled?: boolean;
  resolve(reason: StopReason): void;
  reject(error: unknown): void;
}

/** A session that an editor has open. */
export class EditorSession {
  readonly #session: HostSession;
  readonly #client: AgentContext;
  readonly #cwd: string;
  readonly #watch: SessionWatch;
  readonly #closed = new AbortController();
  /** Waits for a person that are not being shown now. They are shown with the next prompt. */
  readonly #unasked = new Set<OpenWait>();
  #prompt?: PendingPrompt;

  /** With `replay`, the editor is sent the session's past first. */
  static async open(session: HostSession, client: AgentContext, cwd: string, replay: boolean) {
    const opened = new EditorSession(session, client, cwd);
    await opened.#watch.catchUp(replay ? (change) => opened.#show(change) : undefined);
    // An editor knows of the session only once it has the response.
    setImmediate(() => opened.#follow());
    return opened;
  }

  private constructor(session: HostSession, client: AgentContext, cwd: string) {
    this.#session = session;
    this.#client = client;
    this.#cwd = cwd;
    this.#watch = new SessionWatch(session);
  }

  /** The prompt answers an open question, if there is one, and otherwise begins a turn. */
  prompt(parts: Part[]): Promise<StopReason> {
    if (this.#prompt) throw new PerdureError("session-busy", "A prompt is running. Wait for it, or cancel it.");
    const question = [...this.#unasked].find(({ wait }) => wait.kind === "question");
    const turn = question?.turn ?? randomUUID();
    const sent = question
      ? this.#answer(question, textOf(parts))
      : this.#session.send(parts, { id: turn, queue: !this.#watch.transcript.stalled });
    return new Promise<StopReason>((resolve, reject) => {
      this.#prompt = { turn, sent, resolve, reject };
      sent.then(() => {
        for (const ask of [...this.#unasked]) this.#present(ask);
      }, this.#fail);
    }).finally(() => {
      this.#prompt = undefined;
    });
  }

  async cancel(): Promise<void> {
    const prompt = this.#prompt;
    if (prompt) prompt.cancelled = true;
    await prompt?.sent.catch(() => {});
    const { state } = this.#watch.transcript;
    // An unknown outcome outlasts its turn, and keeps the next from beginning.
    const blocked = !state.turn && Object.keys(state.calls).length > 0;
    await this.#session.interrupt();
    if (blocked) prompt?.resolve("cancelled");
  }

  close(): void {
    this.#closed.abort();
    this.#prompt?.resolve("cancelled");
  }

  #follow(): void {
    const watcher = { change: (change: Change) => this.#onChange(change), ask: (ask: OpenWait) => this.#present(ask) };
    this.#watch.follow(watcher, this.#closed.signal).catch(this.#fail);
    this.#session.keepRunning(this.#fail).catch(this.#fail);
  }

  #onChange(change: Change): void {
    const prompt = this.#prompt;
    // The editor has shown its own prompt.
    const own = change.type === "item.started" && change.item.kind === "message" && change.item.sentAs === prompt?.turn;
    if (!own || !prompt) this.#show(change);
    if (change.type !== "turn.ended" || !prompt) return;
    const { id, status, error } = change.turn;
    if (prompt.cancelled && id !== prompt.turn && status === "interrupted") this.cancel().catch(this.#fail);
    if (status === "failed" && error && error.code !== "content-refused" && !prompt.cancelled)
      prompt.reject(new PerdureError(error.code, error.message));
    else if (id === prompt.turn || status === "failed")
      prompt.resolve(prompt.cancelled ? "cancelled" : stopReasonOf(change.turn));
  }

  #present(ask: OpenWait): void {
    if (ask.over.aborted) return;
    ask.over.addEventListener("abort", () => this.#unasked.delete(ask));
    this.#unasked.add(ask);
    if (this.#prompt?.cancelled) return;
    if (ask.wait.kind !== "question") return void this.#askPermission(ask).catch(this.#fail);
    this.#update(agentText(`\n\n${describeWait(ask.wait)}`));
    this.#prompt?.resolve("end_turn");
  }

  /** A question whose answer is refused stays open, for the next prompt to answer. */
  async #answer(ask: OpenWait, text: string): Promise<void> {
    await this.#session.answer(ask.wait.id, answerOf(ask.wait, text));
    this.#unasked.delete(ask);
  }

  async #askPermission(ask: OpenWait): Promise<void> {
    const { wait } = ask;
    const request: RequestPermissionRequest = {
      sessionId: this.#session.name,
      toolCall: this.#shownCall(ask),
      options: optionsOf(wait),
    };
    this.#unasked.delete(ask);
    let chosen: string | undefined;
    try {
      const { outcome } = await this.#client.request("session/request_permission", request, {
        cancellationSignal: ask.over,
      });
      if (outcome.outcome === "selected")
        chosen = request.options.find(({ optionId }) => optionId === outcome.optionId)?.optionId;
    } catch (error) {
      if (!ask.over.aborted) throw error;
    } finally {
      if (!chosen && !ask.over.aborted) this.#unasked.add(ask);
    }
    if (ask.over.aborted) return;
    if (!chosen) return this.#prompt && !this.#prompt.cancelled ? this.cancel() : undefined;

    await unlessLate(this.#session, wait.id, recordChoice(this.#session, wait.id, chosen));
  }

  #shownCall({ wait, item: id }: OpenWait): ToolCallUpdate {
    const { tool = "", input, preview, reason } = wait;
    const call = toolCallOf(
      { kind: "call", callKind: "tool", id, tool, input, preview, status: "waiting", asks: [], result: [] },
      this.#cwd,
    );
    const diffs = wait.kind === "approval" ? (call.content ?? []) : [];
    const text = diffs.length ? reason : describeWait(wait);
    return { ...call, content: [...(text ? [verbatim(text)] : []), ...diffs] };
  }

  #show(change: Change): void {
    for (const update of updatesOf(change, this.#cwd)) this.#update(update);
  }

  #update(update: SessionUpdate): void {
    // It fails only when the connection has ended, which ends the process.
    this.#client.notify("session/update", { sessionId: this.#session.name, update }).catch(() => {});
  }

  readonly #fail = (error: unknown): void => {
    if (this.#prompt && !this.#prompt.cancelled) return this.#prompt.reject(error);
    this.#update(agentText(messageOf(error)));
    // The protocol wants this answer to a prompt that was cancelled, whatever went wrong after.
    this.#prompt?.resolve("cancelled");
  };
}

function stopReasonOf({ status, error }: TranscriptTurn): StopReason {
  if (status === "interrupted") return "cancelled";
  if (error?.code === "blocked" || error?.code === "content-refused") return "refusal";
  if (status !== "limit") return "end_turn";
  return error?.code === "limit-tokens" ? "max_tokens" : "max_turn_requests";
}

function optionsOf({ kind, rules }: Waiting): PermissionOption[] {
  if (kind === "unknown-outcome") {
    // An editor that allows everything picks the first of that kind, which must not repeat an effect.
    return OUTCOMES.map(({ outcome, label }) => ({
      optionId: outcome,
      name: label,
      kind: outcome === "failed" ? "reject_once" : "allow_once",
    }));
  }
  const always = `Allow for this session: ${rules?.join(", ")}`;
  return [
    { optionId: "once", name: "Allow", kind: "allow_once" },
    ...(rules?.length ? [{ optionId: "session", name: always, kind: "allow_always" } as const] : []),
    { optionId: "deny", name: "Deny", kind: "reject_once" },
  ];
}

function recordChoice(session: HostSession, id: string, optionId: string): Promise<boolean> {
  const settled = OUTCOMES.find(({ outcome }) => outcome === optionId);
  if (settled) return session.resolve(id, { outcome: settled.outcome });
  if (optionId === "deny") return session.deny(id);
  return session.approve(id, { scope: optionId === "session" ? "session" : "once" });
}
