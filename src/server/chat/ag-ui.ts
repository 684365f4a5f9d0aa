// AG-UI: a thread is a session, and a run streams the response to its last message.

import { z } from "zod";
import { type Part, type PartInput, textOf } from "../../core/content.ts";
import { describeWait } from "../../transcript/asking.ts";
import { type Block, isFile, type Outcome, type Round } from "../../transcript/chat.ts";
import { check } from "../body.ts";
import { asEvents, eventStream } from "../event-stream.ts";
import { route } from "../route.ts";
import { unlessLate } from "../turns/watch.ts";
import { type BlockChange, FAILURES, newText, outputOf, SentBlocks, upTo } from "./sent-blocks.ts";
import { MessageId, pageIdOf, type ResponseView, Thread } from "./thread.ts";

type AgUiEvent = { type: string } & Record<string, unknown>;

/** The page's `tools`, `context` and `state` are ignored, as its history is. */
const Body = z.looseObject({
  threadId: z.string(),
  runId: z.string(),
  messages: z.array(z.looseObject({ id: MessageId, role: z.string() })).default([]),
  forwardedProps: z.unknown().optional(),
  resume: z
    .array(
      z.object({ interruptId: z.string(), status: z.enum(["resolved", "cancelled"]), payload: z.unknown().optional() }),
    )
    .nullish(),
});
type Body = z.infer<typeof Body>;

const Content = z.array(
  z.discriminatedUnion("type", [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({
      type: z.enum(["image", "document", "audio", "video"]),
      source: z.object({
        type: z.literal("data", "Send the file itself, as data. The server fetches nothing"),
        value: z.string(),
        mimeType: z.string(),
      }),
      metadata: z.object({ filename: z.string().optional() }).nullish(),
    }),
  ]),
);

const Approval = z.object({ approved: z.boolean(), reason: z.string().optional(), editedArgs: z.unknown().optional() });

async function partsOf(content: unknown): Promise<PartInput[]> {
  if (typeof content === "string") return [{ type: "text", text: content }];
  return (await check(Content, content, "The message")).map((part) =>
    part.type === "text"
      ? part
      : { type: "file", mediaType: part.source.mimeType, data: part.source.value, name: part.metadata?.filename },
  );
}

function contentOf(parts: Part[]) {
  const text = textOf(parts.filter((part) => !isFile(part)));
  const files = parts.filter(isFile).map((file) => ({
    type: file.type === "image" ? "image" : "document",
    source: { type: "data", value: file.data, mimeType: file.mediaType },
    metadata: { filename: Object(file).name },
  }));
  return files.length ? [...(text ? [{ type: "text", text }] : []), ...files] : text;
}

/** A call's files are a part of its result. */
function resultOf(id: string, outcome: Outcome, blocks: Block[]) {
  const value = "output" in outcome ? outcome.output : outcome.error;
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const files = blocks.flatMap((block) => (block.kind === "file" && block.call === id ? block.file : []));
  return { toolCallId: id, role: "tool", content: contentOf([{ type: "text", text }, ...files]) };
}

function messagesOf({ message }: Round, blocks: Block[]): object[] {
  const messages: object[] = [{ id: pageIdOf(message), role: "user", content: contentOf(message.parts) }];
  let reply: { id: string; role: string; content?: string; toolCalls?: object[] } | undefined;
  for (const block of blocks) {
    const { id, step } = block;
    if (block.kind === "reasoning") messages.push({ id, role: "reasoning", content: block.text });
    if (block.kind !== "text" && block.kind !== "call") continue;
    if (reply?.id !== step) {
      reply = { id: step, role: "assistant" };
      messages.push(reply);
    }
    if (block.kind !== "call") reply.content = block.text;
    else {
      const call = { id, type: "function", function: { name: block.tool, arguments: JSON.stringify(block.input) } };
      reply.toolCalls = [...(reply.toolCalls ?? []), call];
      if (block.outcome) messages.push({ id: `${id}-result`, ...resultOf(id, block.outcome, blocks) });
    }
  }
  return messages;
}

/** Replaces the page's history with the log's, and with these blocks of the response that is streamed. */
function snapshot({ chat }: Thread, { message }: Round, blocks: Block[]): AgUiEvent {
  const messages = chat.rounds.flatMap((one) => messagesOf(one, one.message === message ? blocks : chat.blocksOf(one)));
  return { type: "MESSAGES_SNAPSHOT", messages };
}

function endOf({ kind, id, step }: Block): AgUiEvent[] {
  if (kind === "text") return [{ type: "TEXT_MESSAGE_END", messageId: step }];
  return ["REASONING_MESSAGE_END", "REASONING_END"].map((type) => ({ type, messageId: id }));
}

function* eventsOf({ block, before }: BlockChange, blocks: Block[]): Iterable<AgUiEvent> {
  const { id, step } = block;
  switch (block.kind) {
    case "text":
    case "reasoning": {
      const [name, messageId, role] =
        block.kind === "text" ? ["TEXT", step, "assistant"] : ["REASONING", id, "reasoning"];
      const delta = newText(block.text, before);
      if (!before && block.kind === "reasoning") yield { type: "REASONING_START", messageId };
      if (!before) yield { type: `${name}_MESSAGE_START`, messageId, role };
      if (delta) yield { type: `${name}_MESSAGE_CONTENT`, messageId, delta };
      if (block.done) yield* endOf(block);
      return;
    }
    case "source":
      return yield { type: "CUSTOM", name: "source", value: { messageId: step, ...block.source } };
    case "output": {
      const output = outputOf(block);
      if (output !== undefined) yield { type: "STATE_SNAPSHOT", snapshot: { output } };
      return;
    }
    case "call":
      if (!before) {
        yield { type: "TOOL_CALL_START", toolCallId: id, toolCallName: block.tool, parentMessageId: step };
        yield { type: "TOOL_CALL_ARGS", toolCallId: id, delta: JSON.stringify(block.input) };
        yield { type: "TOOL_CALL_END", toolCallId: id };
      }
      if (block.outcome)
        yield { type: "TOOL_CALL_RESULT", messageId: `${id}-result`, ...resultOf(id, block.outcome, blocks) };
  }
}

function ending({ status, asks, blocks }: ResponseView, run: object): AgUiEvent[] {
  const message = FAILURES[status];
  if (message) return [{ type: "RUN_ERROR", message, code: status }];
  const interrupts = asks.map(({ reason: _, ...ask }) => ({
    id: ask.id,
    reason: ask.kind === "approval" ? "tool_call" : "input_required",
    message: describeWait(ask),
    toolCallId: ask.call,
    responseSchema: ask.kind === "approval" ? z.toJSONSchema(Approval) : undefined,
  }));
  const outcome = asks.length
    ? { type: "interrupt", interrupts }
    : { type: status === "stopped" ? "cancelled" : "success" };
  const result = blocks.find((block) => block.kind === "output")?.value;
  return [{ type: "RUN_FINISHED", ...run, outcome, result }];
}

async function* events(
  thread: Thread,
  views: AsyncIterable<ResponseView>,
  body: Body,
  had: Block[],
  keepOpen: boolean,
): AsyncGenerator<AgUiEvent[]> {
  const run = { threadId: body.threadId, runId: body.runId };
  yield [{ type: "RUN_STARTED", ...run }];
  let sent: SentBlocks | undefined;
  let status: ResponseView["status"] = "running";
  for await (const view of views) {
    const batch: AgUiEvent[] = [];
    // Neither text nor a call's input can be changed in place, so the response starts again.
    if (!sent || sent.isContradicted(view) || sent.hasOtherInput(view)) {
      const known = new Set([...body.messages.map(({ id }) => id), ...(sent?.byId.keys() ?? [])]);
      // The client keeps reasoning that a snapshot leaves out.
      const emptied = [...known].flatMap((id) =>
        id.startsWith(`${view.round.message.id}-`) && id.endsWith("-reasoning")
          ? ({ kind: "reasoning", id, step: "", text: "", done: true } as const)
          : [],
      );
      const kept = sent ? [] : had;
      batch.push(...(sent?.open.flatMap(endOf) ?? []), snapshot(thread, view.round, kept.length ? kept : emptied));
      sent = new SentBlocks(kept);
    }
    for (const change of sent.update(view)) batch.push(...eventsOf(change, view.blocks));
    if (view.status !== status && [status, view.status].includes("waiting")) {
      batch.push({ type: "CUSTOM", name: "status", value: view.status });
    }
    status = view.status;
    if (status === "running" || (keepOpen && view.waitsForOthers)) yield batch;
    else return yield [...batch, ...sent.open.flatMap(endOf), ...ending(view, run)];
  }
}

/** For a page that loads before its first message. */
async function* nothingYet({ threadId, runId }: Body): AsyncGenerator<string> {
  yield asEvents([
    { type: "RUN_STARTED", threadId, runId },
    { type: "MESSAGES_SNAPSHOT", messages: [] },
    { type: "RUN_FINISHED", threadId, runId, outcome: { type: "success" } },
  ]);
}

/** Answers interrupts, and gives the first call that one of them held up. */
async function answer(thread: Thread, entries: Body["resume"]): Promise<string | undefined> {
  const { session } = thread;
  let first: string | undefined;
  for (const { interruptId: id, status, payload } of entries ?? []) {
    const wait = thread.openWait(id);
    if (!wait) continue;
    first ??= thread.callOf(wait);
    if (wait.kind === "question") {
      await unlessLate(session, id, status === "cancelled" ? session.interrupt() : session.answer(id, payload));
    } else {
      const { approved, reason, editedArgs } = await check(
        Approval,
        status === "cancelled" ? { approved: false } : payload,
        "The payload",
      );
      const input = editedArgs ?? undefined;
      await unlessLate(session, id, approved ? session.approve(id, { input }) : session.deny(id, { reason }));
    }
  }
  return first;
}

export const agUiRoute = (agent?: string) =>
  route({
    method: "POST",
    path: "/v1/ag-ui",
    summary: "Take an AG-UI run, and stream its events",
    scope: "write",
    endUsers: true,
    body: Body,
    answers: "text/event-stream",
    async handle({ host, body, requestSignal }) {
      const thread = await Thread.open(host, body.threadId);
      const call = await answer(thread, body.resume);
      const message = body.messages.findLast(({ role }) => role === "user");
      const known = message ? thread.find(message.id) : (await thread.settled()).latest;
      const regenerates = Object(body.forwardedProps).regenerate === true;
      if (known && regenerates) await thread.regenerate(known);
      else if (message && !known) await thread.send(message.id, await partsOf(message.content), agent);
      const id = known ? pageIdOf(known.message) : message?.id;
      if (id === undefined) return eventStream(() => nothingYet(body));
      const had = known && call ? upTo(thread.chat.blocksOf(known), call) : [];
      // A run that brings nothing new is there to follow.
      const keepOpen = known !== undefined && !regenerates && !call;
      return eventStream(async function* (left) {
        for await (const batch of events(thread, thread.follow(id, requestSignal(left)), body, had, keepOpen)) {
          if (batch.length) yield asEvents(batch);
        }
      });
    },
  });
