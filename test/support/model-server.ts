// A scripted model server on loopback. It speaks all three wires, and refuses what real providers refuse.
//
//   const server = await startModelServer(steps(call("bash", { command: "ls" }), say("Done.")));
//   model("compatible/mock", { baseUrl: server.url })   // or openai/mock, anthropic/mock, with any key
//   server.requests[1].results                          // what the model was told
//
// A script is a function of the request, and may be async. It gives a reply `{ text, calls, reasoning, cut }`, an HTTP
// answer `{ status, body, headers }`, or raw stream events `{ events, end }`. `server.script` can be replaced.
// A token is four bytes, and the prefix shared with the last request counts as cached. With `{ window }`, a longer
// prompt gets an overflow error. An invalid request gets a 400 and is listed in `server.refusals`.
// Started inside a test, the server closes when the test ends.

import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text as readText } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { cachedText, type Heard, readRequest, type Said, WIRES, type WireName } from "./model-wires.ts";

export interface ModelRequest {
  wire: WireName;
  raw: string;
  // biome-ignore lint/suspicious/noExplicitAny: tests reach into the bodies of three formats
  body: any;
  headers: IncomingHttpHeaders;
  /** What a provider would cache. Each request's should start with the last one's. */
  prompt: string;
  tokens: number;
  purpose: string;
  /** How many requests came before, and how many replies the conversation holds. */
  index: number;
  step: number;
  tools: string[];
  messages: Heard[];
  results: string[];
}

export type Answer =
  | Said
  | { status: number; body?: unknown; headers?: Record<string, string> }
  | { events: unknown[]; end?: "cut" | "stall" };
export type Script = (request: ModelRequest) => Answer | Promise<Answer>;

export const say = (text: string): Said => ({ text });
/** A string input is sent as it is, so it may be broken JSON. */
export const call = (name: string, input: unknown = {}): Said => ({ calls: [{ name, input }] });
/** Answers by the conversation's length, so a repeated request gets the same answer. */
export const steps =
  (...answers: Answer[]): Script =>
  ({ step }) =>
    answers[step] ?? say("done");
/** Answers by order of arrival. */
export const inOrder =
  (...answers: Answer[]): Script =>
  ({ index }) =>
    answers[index] ?? say("done");

export async function startModelServer(script: Script = steps(), { window = Number.POSITIVE_INFINITY } = {}) {
  const requests: ModelRequest[] = [];
  const refusals: string[] = [];

  async function answer(wire: WireName, raw: string, headers: IncomingHttpHeaders): Promise<Answer> {
    const request = describe(wire, raw, headers, requests.length);
    if (request.tokens > window) {
      state.overflows++;
      return refusal(`prompt is too long: ${request.tokens} tokens > ${window} maximum`);
    }
    const cached = Math.floor(sharedLength(request.prompt, requests.at(-1)?.prompt ?? "") / 4);
    requests.push(request);
    const given = await state.script(request);
    if ("status" in given || "events" in given) return given;
    return { events: WIRES[wire].write(given, { input: request.tokens, cached, serial: request.index }) };
  }

  const server = createServer(async (incoming, outgoing) => {
    const wire = (["chat", "responses", "messages"] as const).find((name) => incoming.url === WIRES[name].path);
    if (!wire) return respond(outgoing, { status: 404 });
    // The client may be killed while it sends.
    const raw = await readText(incoming).catch(() => undefined);
    if (raw === undefined) return;
    try {
      respond(outgoing, await answer(wire, raw, incoming.headers));
    } catch (error) {
      refusals.push(String(error));
      respond(outgoing, refusal(String(error)));
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`;
  const state = { url, script, requests, refusals, overflows: 0, close: () => server.close().closeAllConnections() };
  try {
    onTestFinished(state.close);
  } catch {
    // Outside a test, the caller closes it.
  }
  return state;
}

export type ModelServer = Awaited<ReturnType<typeof startModelServer>>;

const refusal = (message: string) => ({ status: 400, body: { error: { type: "invalid_request_error", message } } });

function describe(wire: WireName, raw: string, headers: IncomingHttpHeaders, index: number): ModelRequest {
  const { body, tools, messages } = readRequest(wire, raw);
  const prompt = cachedText(raw);
  return {
    ...{ wire, raw, body, headers, prompt, index, tools, messages },
    tokens: Math.ceil(Buffer.byteLength(prompt) / 4),
    purpose: String(headers["x-perdure-purpose"]),
    step: messages.filter(({ role }) => role === "assistant").length,
    results: messages.filter(({ role }) => role === "tool").map(({ text }) => text),
  };
}

function sharedLength(one: string, other: string): number {
  const length = Math.min(one.length, other.length);
  for (let at = 0; at < length; at++) if (one[at] !== other[at]) return at;
  return length;
}

function respond(outgoing: ServerResponse, answer: Answer): void {
  const written = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value));
  if ("status" in answer) outgoing.writeHead(answer.status, answer.headers).end(written(answer.body));
  if (!("events" in answer)) return;
  const stream = answer.events.map((event) => `data: ${written(event)}\n\n`).join("");
  outgoing.writeHead(200, { "content-type": "text/event-stream" });
  if (answer.end) outgoing.write(`${stream}:\n\n`, () => answer.end === "cut" && outgoing.destroy());
  else outgoing.end(stream);
}
