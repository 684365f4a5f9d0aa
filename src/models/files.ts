// A model that cannot take a file gets its text. That depends only on earlier content, so the cached prefix stays
// valid.

import type { Message, Prompt } from "../context/prompt.ts";
import { type FilePart, fileAsText, PDF } from "../core/content.ts";
import { memoise, partsOf, rewrite } from "./parts.ts";
import type { ModelId } from "./providers.ts";

const MB = 2 ** 20;
/** For all of a request's files. `size` is of the base64, and leaves room under the provider's limit on a request. */
const CLAUDE = { types: /^application\/pdf$/, size: 24 * MB, pages: 100 };
const BEDROCK = { ...CLAUDE, size: 6_000_000 };
const OPENAI_CHAT = { ...CLAUDE, size: 40 * MB, pages: 1000 };
const OPENAI = { ...OPENAI_CHAT, types: /^application\/(pdf$|msword$|vnd\.openxmlformats-officedocument\.)/ };
const GEMINI = { types: /^(application\/pdf$|audio\/|video\/)/, size: 16 * MB, pages: 1000 };

type ModelSource = ModelId & { sdkProvider?: string };

function limitsOf({ provider, name, sdkProvider }: ModelSource) {
  const maker = sdkProvider ?? provider;
  if (maker.includes("bedrock")) return name.includes("claude") ? BEDROCK : undefined;
  if (maker.includes("anthropic") || (maker === "vertex" && name.includes("claude"))) return CLAUDE;
  if (/^(google|vertex)/.test(maker)) return GEMINI;
  if (/^(openai|azure)(\.responses)?$/.test(maker)) return OPENAI;
  // For other models, OpenRouter would charge for reading the file, and some AI SDK providers drop it.
  if (maker !== "openrouter" && !sdkProvider) return undefined;
  if (name.includes("claude")) return CLAUDE;
  if (name.includes("gemini")) return { ...GEMINI, types: CLAUDE.types };
  return /gpt-(4o|4\.|[5-9])/.test(name) ? OPENAI_CHAT : undefined;
}

const filesOf = memoise((message: Message) => partsOf(message).filter((part) => part.type === "file"));
const asText = memoise(fileAsText);

/** The prompt with only the files that the model takes. It depends on nothing else, so a past request can be rebuilt. */
export function fitFiles(source: ModelSource, prompt: Prompt): Prompt {
  if (prompt.messages.every((message) => filesOf(message).length === 0)) return prompt;
  // With no text to give in its place, a PDF is worth a try on a provider that is not known here.
  const known = limitsOf(source);
  const limits = known ?? (source.sdkProvider ? CLAUDE : undefined);
  const sent = new Set<FilePart>();
  let [size, pages] = [0, 0];
  for (const file of prompt.messages.flatMap(filesOf)) {
    if (!limits?.types.test(file.mediaType) || !file.data) continue;
    if (file.text !== undefined && (!known || file.mediaType !== PDF)) continue;
    if (size + file.data.length > limits.size || pages + (file.pages ?? 1) > limits.pages) continue;
    size += file.data.length;
    pages += file.pages ?? 1;
    sent.add(file);
  }
  const file = (part: FilePart) => (sent.has(part) ? part : asText(part));
  return { ...prompt, messages: prompt.messages.map((message) => rewrite(message, { file })) };
}

/** OpenAI refuses a file with no name. */
export const fileNameOf = ({ name, mediaType }: FilePart) => name ?? (mediaType === PDF ? "document.pdf" : "file");
