// A server with no tool parser for its model leaves a call in the text, in the markup that the model was trained on.

import { isObject, parseJson } from "../json.ts";
import type { ReplyCall } from "../model.ts";

/** How such a reply begins, ignoring white space. */
export const CALL_OPENERS = [
  "<tool_call>",
  "<function=",
  "<function_calls>",
  "<minimax:tool_call>",
  "[TOOL_CALLS]",
  "<|python_tag|>",
  "<|tool_calls_section_begin|>",
  "<｜tool▁calls▁begin｜>",
];
export const BARE_OPENER = '{"name":';

type Read = (...groups: string[]) => ReplyCall[] | undefined;

/** The calls in a text that contains nothing else. Any prose or code fence around them means that there are none. */
export function callsInMarkup(text: string, isTool: (name: string) => boolean): ReplyCall[] | undefined {
  const whole = text.trim();
  // With no tag, only a tool's name tells a call from an answer in JSON.
  if (!whole.startsWith("{")) return readAll(whole, TAGGED);
  const calls = fromJson(whole);
  return calls?.every(({ name }) => isTool(name)) ? calls : undefined;
}

const FUNCTION: [RegExp, Read] = [
  /<function=([\w.-]+)>(.*?)<\/function>/sy,
  (name, body) =>
    body.trimStart().startsWith("{")
      ? [{ name, arguments: body }]
      : fromPairs(name, body, /<parameter=([^>]+)>\n?(.*?)\n?<\/parameter>/sy),
];

const INVOKE: [RegExp, Read] = [
  /<invoke name="([^"]+)">(.*?)<\/invoke>/sy,
  (name, body) => fromPairs(name, body, /<parameter name="([^"]+)">(.*?)<\/parameter>/sy),
];

const GLM: [RegExp, Read] = [
  /([\w.-]+)\s*(<arg_key>.*)/sy,
  (name, body) => fromPairs(name, body, /<arg_key>([^<]+)<\/arg_key>\s*<arg_value>(.*?)<\/arg_value>/sy),
];

const KIMI: [RegExp, Read] = [
  /<\|tool_call_begin\|>\s*(?:functions\.)?([\w.-]+)(?::\w+)?\s*<\|tool_call_argument_begin\|>(.*?)<\|tool_call_end\|>/sy,
  fromObject,
];

/** Before V3.1, the arguments are in a code fence. */
const DEEPSEEK: [RegExp, Read][] = [
  [/<｜tool▁call▁begin｜>function<｜tool▁sep｜>([\w.-]+)\s*```json(.*?)```\s*<｜tool▁call▁end｜>/sy, fromObject],
  [/<｜tool▁call▁begin｜>([\w.-]+)<｜tool▁sep｜>(.*?)<｜tool▁call▁end｜>/sy, fromObject],
];

const TAGGED: [RegExp, Read][] = [
  // Hermes, Qwen and GLM. The closing tag may be the server's stop sequence, and so be missing.
  [/<tool_call>(.*?)<\/tool_call>/sy, (body) => fromJson(body) ?? readAll(body, [FUNCTION, GLM]) ?? fromBroken(body)],
  [/<tool_call>(.*)/sy, (body) => fromJson(body) ?? readAll(body, [FUNCTION])],
  FUNCTION,
  [/<(function_calls|minimax:tool_call)>(.*?)<\/\1>/sy, (_, body) => readAll(body, [INVOKE])],
  // Mistral and Llama.
  [/(?:\[TOOL_CALLS\]|<\|python_tag\|>)\s*([[{].*)/sy, fromJson],
  [/\[TOOL_CALLS\]([\w.-]+)(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?(\{.*?)(?=\[TOOL_CALLS\]|$)/sy, fromObject],
  [/<\|tool_calls_section_begin\|>(.*?)<\|tool_calls_section_end\|>/sy, (body) => readAll(body, [KIMI])],
  [/<｜tool▁calls▁begin｜>(.*?)<｜tool▁calls▁end｜>/sy, (body) => readAll(body, DEEPSEEK)],
];

/** Reads a text that is nothing but a series of these forms. */
function readAll<T>(text: string, forms: [RegExp, (...groups: string[]) => T[] | undefined][]): T[] | undefined {
  const all: T[] = [];
  for (let rest = text.trim(); rest; ) {
    const [pattern, read] = forms.find(([pattern]) => matchStart(pattern, rest)) ?? [];
    const match = pattern && matchStart(pattern, rest);
    const found = match && read?.(...match.slice(1));
    if (!match || !found) return undefined;
    all.push(...found);
    rest = rest.slice(match[0].length).trimStart();
  }
  return all.length ? all : undefined;
}

function matchStart(sticky: RegExp, text: string): RegExpExecArray | null {
  sticky.lastIndex = 0;
  return sticky.exec(text);
}

function fromObject(name: string, input: string): ReplyCall[] | undefined {
  return isObject(parseJson(input)) ? [{ name, arguments: input.trim() }] : undefined;
}

function fromJson(body: string): ReplyCall[] | undefined {
  const calls = [parseJson(body)].flat().map((call) => {
    if (!isObject(call)) return undefined;
    const { name, arguments: given, parameters, id: _, type: __, ...others } = call;
    const input = given ?? parameters;
    if (typeof name !== "string" || input === undefined || Object.keys(others).length) return undefined;
    return { name, arguments: typeof input === "string" ? input : JSON.stringify(input) };
  });
  return calls.length && calls.every((call) => call !== undefined) ? calls : undefined;
}

/** A call with broken JSON is still returned as a call, so that the model is told to send it again. */
function fromBroken(body: string): ReplyCall[] | undefined {
  const name = /^\s*\{\s*"name":\s*"([^"]+)"/.exec(body)?.[1];
  if (!name) return undefined;
  const whole = parseJson(body);
  return [{ name, arguments: isObject(whole) && Object.keys(whole).length === 1 ? "{}" : body }];
}

/** Every value is text here. The tool's schema says later which are numbers or lists. */
function fromPairs(name: string, body: string, pair: RegExp): ReplyCall[] | undefined {
  const pairs = body.trim() ? readAll(body, [[pair, (key, value) => [[key, value] as const]]]) : [];
  return pairs && [{ name, arguments: JSON.stringify(Object.fromEntries(pairs)) }];
}
