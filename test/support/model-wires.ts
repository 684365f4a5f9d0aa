// The providers' side of each wire, for the scripted server: what they insist on, and how they stream.
// biome-ignore-all lint/suspicious/noExplicitAny: bodies are checked here by assertion, as a server would

import assert from "node:assert/strict";

export type WireName = keyof typeof WIRES;

/** A message of a request, on any wire. */
export interface Heard {
  role: string;
  text: string;
  calls?: { id: string; name: string; input: unknown }[];
  answers?: string;
}

/** A reply. Its reasoning is signed as `signed:<reasoning>` where the wire signs. */
export interface Said {
  text?: string;
  reasoning?: string;
  calls?: { id?: string; name: string; input?: unknown }[];
  cut?: boolean;
}

interface Tally {
  input: number;
  cached: number;
  serial: number;
}

const words = (content: any): string =>
  Array.isArray(content) ? content.map((block) => block.text ?? "").join("") : (content ?? "");

const callsOf = ({ calls = [] }: Said, { serial }: Tally) =>
  calls.map(({ id, name, input = {} }, n) => ({
    id: id ?? `call_${serial}_${n}`,
    name,
    json: typeof input === "string" ? input : JSON.stringify(input),
  }));

export const chunk = (delta: object, finish_reason: string | null = null) => ({ choices: [{ delta, finish_reason }] });

const chat = {
  path: "/v1/chat/completions",
  read: (body: any): Heard[] =>
    body.messages.map(({ role, content, tool_calls, tool_call_id }: any) => {
      assert(role !== "tool" || typeof content === "string", "a tool's message holds only text");
      const calls = tool_calls?.map(({ id, function: f }: any) => ({
        id,
        name: f.name,
        input: JSON.parse(f.arguments),
      }));
      return { role, text: words(content), calls, answers: tool_call_id };
    }),
  write: (said: Said, tally: Tally): unknown[] => [
    chunk({ role: "assistant", reasoning_content: said.reasoning }),
    chunk({ content: said.text }),
    ...callsOf(said, tally).flatMap(({ id, name, json }, index) => [
      chunk({ tool_calls: [{ index, id, function: { name, arguments: json.slice(0, 3) } }] }),
      chunk({ tool_calls: [{ index, function: { arguments: json.slice(3) } }] }),
    ]),
    chunk({}, said.cut ? "length" : said.calls?.length ? "tool_calls" : "stop"),
    {
      usage: {
        prompt_tokens: tally.input,
        completion_tokens: 10,
        prompt_tokens_details: { cached_tokens: tally.cached },
      },
    },
    "[DONE]",
  ],
};

const responses = {
  path: "/v1/responses",
  read(body: any): Heard[] {
    const heard: Heard[] = [];
    for (const [at, item] of body.input.entries()) {
      if (item.type === "function_call_output")
        heard.push({ role: "tool", text: words(item.output), answers: item.call_id });
      else if (item.role === "user") heard.push({ role: "user", text: words(item.content) });
      else if (item.type === "reasoning") {
        const next = body.input[at + 1];
        assert(next && next.role !== "user", "reasoning needs its following item");
      } else if (item.role === "assistant" || item.type === "function_call") {
        if (heard.at(-1)?.role !== "assistant") heard.push({ role: "assistant", text: "", calls: [] });
        const reply = heard.at(-1) as Required<Heard>;
        if (item.role) reply.text += words(item.content);
        else reply.calls.push({ id: item.call_id, name: item.name, input: JSON.parse(item.arguments) });
      }
    }
    return heard;
  },
  write(said: Said, tally: Tally): unknown[] {
    const { reasoning, text } = said;
    const items = [
      reasoning && {
        type: "reasoning",
        summary: [{ type: "summary_text", text: reasoning }],
        encrypted_content: `signed:${reasoning}`,
      },
      text && { type: "message", role: "assistant", content: [{ type: "output_text", text }] },
      ...callsOf(said, tally).map(({ id, name, json }) => ({
        type: "function_call",
        id: `fc_${id}`,
        call_id: id,
        name,
        arguments: json,
      })),
    ].filter(Boolean);
    const usage = {
      input_tokens: tally.input,
      output_tokens: 10,
      input_tokens_details: { cached_tokens: tally.cached },
    };
    return [
      { type: "response.reasoning_summary_text.delta", delta: reasoning },
      { type: "response.output_text.delta", delta: text },
      ...callsOf(said, tally).flatMap(({ id, name, json }) => [
        { type: "response.output_item.added", item: { type: "function_call", id: `fc_${id}`, call_id: id, name } },
        { type: "response.function_call_arguments.delta", item_id: `fc_${id}`, delta: json },
      ]),
      ...items.map((item) => ({ type: "response.output_item.done", item })),
      { type: said.cut ? "response.incomplete" : "response.completed", response: { usage } },
    ];
  },
};

const messages = {
  path: "/v1/messages",
  read(body: any): Heard[] {
    assert(body.max_tokens > (body.thinking?.budget_tokens ?? 0), "max_tokens must be above the thinking budget");
    assert(JSON.stringify(body).split('"cache_control":').length <= 5, "at most four cache markers");
    return body.messages.flatMap(({ role, content }: any) => {
      const all = (type: string) => content.filter((block: any) => block.type === type);
      assert(content.length > 0 && all("text").every(({ text }: any) => text.trim()), "content must not be blank");
      assert(
        all("thinking").every((block: any) => block.signature && !block.cache_control),
        "bad thinking",
      );
      if (content.at(-1).type === "server_tool_use") return [{ role, text: "(paused)" }];
      if (role === "assistant") return [{ role, text: words(content), calls: all("tool_use") }];
      const results = all("tool_result").map((one: any) => ({
        role: "tool",
        text: words(one.content),
        answers: one.tool_use_id,
      }));
      return results.length === content.length ? results : [...results, { role, text: words(content) }];
    });
  },
  write(said: Said, tally: Tally): unknown[] {
    const { reasoning, text } = said;
    const blocks = [
      ...(reasoning ? [[{ type: "thinking" }, { thinking: reasoning }, { signature: `signed:${reasoning}` }]] : []),
      ...(text ? [[{ type: "text", text: "" }, { text }]] : []),
      ...callsOf(said, tally).map(({ id, name, json }) => [
        { type: "tool_use", id, name, input: {} },
        { partial_json: json },
      ]),
    ];
    const stop_reason = said.cut ? "max_tokens" : said.calls?.length ? "tool_use" : "end_turn";
    return [
      {
        type: "message_start",
        message: { usage: { input_tokens: tally.input - tally.cached, cache_read_input_tokens: tally.cached } },
      },
      ...blocks.flatMap(([content_block, ...deltas], index) => [
        { type: "content_block_start", index, content_block },
        ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
        { type: "content_block_stop", index },
      ]),
      { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: 10 } },
      { type: "message_stop" },
    ];
  },
};

export const WIRES = { chat, responses, messages };

const NAME = /^[\w-]{1,64}$/;

/** Reads a request, and throws if a provider would refuse it. */
export function readRequest(wire: WireName, raw: string) {
  const body = JSON.parse(raw, (key, value) => {
    assert(key.isWellFormed() && (typeof value !== "string" || value.isWellFormed()), "a lone surrogate");
    return value;
  });
  assert(body.stream, "the request does not stream");
  const defined = (body.tools ?? [])
    .map((tool: any) => tool.function ?? tool)
    .filter((tool: any) => "description" in tool);
  for (const { name, parameters, input_schema: schema = parameters } of defined) {
    assert.match(name, NAME);
    assert(schema.type === "object" && !(schema.oneOf || schema.anyOf || schema.allOf), `${name} needs a plain object`);
  }
  const tools: string[] = defined.map(({ name }: any) => name);
  assert.equal(new Set(tools).size, tools.length, "two tools share a name");
  const heard = WIRES[wire].read(body);
  checkPairing(heard);
  return { body, tools, messages: heard };
}

function checkPairing(heard: Heard[]): void {
  const ids = heard.flatMap(({ calls = [] }) => calls.map(({ id }) => id));
  assert.equal(new Set(ids).size, ids.length, "a call's id is used twice");
  let open: string[] = [];
  for (const { role, text, calls = [], answers } of heard) {
    if (role === "tool") {
      assert.equal(answers, open.shift(), "a result is not for the next open call");
      continue;
    }
    assert.deepEqual(open, [], "calls have no results");
    assert(role !== "assistant" || text.trim() || calls.length > 0, "an assistant's message is empty");
    for (const { id, name, input } of calls) {
      assert(NAME.test(id) && NAME.test(name), `the call ${id} to ${name} has an illegal id or name`);
      assert(typeof input === "object" && input && !Array.isArray(input), "a call's input is not an object");
    }
    open = calls.map(({ id }) => id);
  }
  assert.deepEqual(open, [], "calls have no results");
}

/** A body's tools, instructions and messages in the order that providers cache them, without the markers. */
export function cachedText(raw: string): string {
  const { tools, system, instructions, messages, input } = JSON.parse(
    raw.replaceAll(/,"cache_control":\{[^}]*\}/g, ""),
  );
  return [{ tools, system, instructions }, ...(messages ?? input)].map((item) => JSON.stringify(item)).join("\n");
}
