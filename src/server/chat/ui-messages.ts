// The AI SDK's UI messages, and the stream of chunks from which `useChat` builds one.

import type { UIMessage, UIMessageChunk } from "ai";
import { dataUrlOf, type FilePart, type ImagePart, textOf } from "../../core/content.ts";
import { type Block, isFile } from "../../transcript/chat.ts";
import { asEvents, eventStream } from "../event-stream.ts";
import type { RouteContext } from "../route.ts";
import { type BlockChange, FAILURES, newText, outputOf, SentBlocks } from "./sent-blocks.ts";
import { type AnswerableWait, pageIdOf, type ResponseView, type Thread } from "./thread.ts";

type UiPart = UIMessage["parts"][number];

const RESTARTED = "The reply was started again. Resume the stream, or reload the page.";

const responseId = ({ round }: ResponseView) => `${pageIdOf(round.message)}-reply`;

const fileOf = (file: FilePart | ImagePart) =>
  ({ type: "file", mediaType: file.mediaType, url: dataUrlOf(file) }) as const;
const namedFileOf = (file: FilePart | ImagePart) => ({ ...fileOf(file), filename: Object(file).name });
const sourceOf = ({ id, source }: Block & { kind: "source" }) =>
  ({ type: "source-url", sourceId: id, ...source }) as const;
const questionOf = ({ id, input }: AnswerableWait) => ({ type: "data-question", id, data: input }) as const;
/** It may be a call inside the one that the page shows. */
const descriptorOf = ({ tool, input, preview }: AnswerableWait) => ({ tool, input, preview });

function outputPart(block: Block & { kind: "output" }) {
  const data = outputOf(block);
  return data === undefined ? [] : [{ type: "data-output", id: block.id, data } as const];
}

/** `resume` says that the stream route has more: a response that waits for someone else, or a later one. */
function metadataOf(thread: Thread, { status, waitsForOthers, round }: ResponseView) {
  const { latest, chat } = thread;
  const isBehind = latest !== undefined && latest.message !== round.message && chat.statusOf(latest) === "running";
  return { status, resume: status === "waiting" ? waitsForOthers : status === "running" || isBehind };
}

/** The whole conversation, for `useChat`'s `messages`. */
export async function uiMessages(thread: Thread): Promise<UIMessage[]> {
  const messages: UIMessage[] = [];
  for (const round of thread.chat.rounds) {
    const view = await thread.view(round);
    const { parts } = round.message;
    const text = textOf(parts.filter((part) => !isFile(part)));
    const userParts = [...parts.filter(isFile).map(namedFileOf), ...(text ? [{ type: "text", text } as const] : [])];
    const answered = view.blocks.flatMap((block, n): UiPart[] => [
      ...(block.step === view.blocks[n - 1]?.step ? [] : [{ type: "step-start" } as const]),
      ...partsOf(block, view.asks),
    ]);
    answered.push(...view.asks.filter(({ kind }) => kind === "question").map(questionOf));
    messages.push(
      { id: pageIdOf(round.message), role: "user", parts: userParts },
      { id: responseId(view), role: "assistant", parts: answered, metadata: metadataOf(thread, view) },
    );
  }
  return messages;
}

function partsOf(block: Block, asks: AnswerableWait[]): UiPart[] {
  switch (block.kind) {
    case "text":
    case "reasoning":
      return [{ type: block.kind, text: block.text, state: block.done ? "done" : "streaming" }];
    case "source":
      return [sourceOf(block)];
    case "file":
      return [namedFileOf(block.file)];
    case "output":
      return outputPart(block);
    case "call": {
      const { id, tool, input, outcome } = block;
      const call = { type: `tool-${tool}`, toolCallId: id, input, providerExecuted: true } as const;
      const ask = asks.find(({ call, kind }) => call === id && kind === "approval");
      if (ask)
        return [{ ...call, state: "approval-requested", approval: { id: ask.id, descriptor: descriptorOf(ask) } }];
      if (!outcome) return [{ ...call, state: "input-available" }];
      if ("output" in outcome) return [{ ...call, state: "output-available", output: outcome.output }];
      if (outcome.denied) return [{ ...call, state: "output-denied", approval: { id, approved: false } }];
      return [{ ...call, state: "output-error", errorText: outcome.error }];
    }
  }
}

function* chunksOf({ block, before }: BlockChange): Iterable<UIMessageChunk> {
  const { id } = block;
  switch (block.kind) {
    case "text":
    case "reasoning": {
      const delta = newText(block.text, before);
      if (!before) yield { type: `${block.kind}-start`, id };
      if (delta) yield { type: `${block.kind}-delta`, id, delta };
      if (block.done) yield { type: `${block.kind}-end`, id };
      return;
    }
    case "source":
      return yield sourceOf(block);
    case "file":
      return yield fileOf(block.file);
    case "output":
      return yield* outputPart(block);
    case "call": {
      const { tool: toolName, input, outcome } = block;
      // Without `providerExecuted`, the page would take the call for one of its own to run.
      const call = { toolCallId: id, providerExecuted: true };
      if (!before || Object(before).input !== input) yield { type: "tool-input-available", ...call, toolName, input };
      if (!outcome) return;
      if ("output" in outcome) yield { type: "tool-output-available", ...call, output: outcome.output };
      else if (outcome.denied) yield { type: "tool-output-denied", toolCallId: id };
      else yield { type: "tool-output-error", ...call, errorText: outcome.error };
    }
  }
}

interface StreamOptions {
  /** What the page has of the response. */
  had?: Block[];
  /** Stays open while the response waits for someone else. */
  keepOpen?: boolean;
}

async function* chunks(
  thread: Thread,
  views: AsyncIterable<ResponseView>,
  { had = [], keepOpen }: StreamOptions,
): AsyncGenerator<UIMessageChunk[]> {
  const sent = new SentBlocks(had);
  let step = had.at(-1)?.step;
  let status: ResponseView["status"] | undefined;
  for await (const view of views) {
    const batch: UIMessageChunk[] = [];
    const messageMetadata = metadataOf(thread, view);
    if (!status) batch.push({ type: "start", messageId: responseId(view), messageMetadata });
    else if (status !== view.status) batch.push({ type: "message-metadata", messageMetadata });
    status = view.status;
    // The protocol cannot retract text. After an error the page resumes, and then starts the message again.
    if (sent.isContradicted(view)) return yield [{ type: "error", errorText: RESTARTED }];
    for (const change of sent.update(view)) {
      const { block, before } = change;
      if (!before && block.step !== step && block.kind !== "file") {
        batch.push(...sent.open.filter((open) => open.step === step).map(end));
        batch.push(...(step ? [{ type: "finish-step" } as const] : []), { type: "start-step" });
        step = block.step;
      }
      batch.push(...chunksOf(change));
    }
    if (status === "running" || (keepOpen && view.waitsForOthers)) {
      yield batch;
      continue;
    }
    batch.push(...sent.open.map(end), ...view.asks.map(askChunk));
    if (step) batch.push({ type: "finish-step" });
    const errorText = FAILURES[status];
    if (errorText) batch.push({ type: "error", errorText });
    else if (status === "stopped") batch.push({ type: "abort" });
    else batch.push({ type: "finish", finishReason: status === "waiting" ? "tool-calls" : "stop", messageMetadata });
    return yield batch;
  }
}

function end(block: Block & { kind: "text" | "reasoning" }): UIMessageChunk {
  block.done = true;
  return { type: `${block.kind}-end`, id: block.id };
}

function askChunk(ask: AnswerableWait): UIMessageChunk {
  if (ask.kind === "question") return questionOf(ask);
  return {
    type: "tool-approval-request",
    approvalId: ask.id,
    toolCallId: ask.call,
    approvalDescriptor: descriptorOf(ask),
  };
}

/** Streams the response to the message with this id. */
export function uiMessageStream(
  thread: Thread,
  id: string,
  requestSignal: RouteContext["requestSignal"],
  options: StreamOptions = {},
) {
  const response = eventStream(async function* (left) {
    for await (const batch of chunks(thread, thread.follow(id, requestSignal(left)), options)) {
      if (batch.length) yield asEvents(batch);
    }
    yield "data: [DONE]\n\n";
  });
  response.headers.set("x-vercel-ai-ui-message-stream", "v1");
  return response;
}
