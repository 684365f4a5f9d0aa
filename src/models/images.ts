// An image past a provider's limit would fail every later request, so a note takes its place.

import type { Message, Prompt } from "../context/prompt.ts";
import { type ImagePart, type TextPart, text } from "../core/content.ts";
import { memoise, partsOf, rewrite } from "./parts.ts";
import type { ModelId } from "./providers.ts";

const MB = 2 ** 20;
/** Sizes are of the base64. `total` leaves room for text under the limit on a request: 50 MB, 32 for Claude, 20 for Gemini. */
const DEFAULT_LIMITS = { size: 20 * MB, side: 16_000, count: 100, total: 40 * MB, gif: true };
/** Past 20 images, Anthropic's limit on a side falls to 2,000 pixels. */
const CLAUDE = { ...DEFAULT_LIMITS, size: 5 * MB, side: 8000, count: 20, total: 24 * MB };
const GEMINI = { ...DEFAULT_LIMITS, size: 16 * MB, total: 16 * MB };
const OLLAMA = { ...DEFAULT_LIMITS, gif: false };
type ImageLimits = typeof DEFAULT_LIMITS;

function limitsOf({ provider, name }: ModelId): ImageLimits {
  if (provider === "anthropic" || name.includes("claude")) return CLAUDE;
  if (provider === "ollama") return OLLAMA;
  return name.includes("gemini") ? GEMINI : DEFAULT_LIMITS;
}

const MEDIA_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

const imageNote = (reason: string): TextPart => text(`[An image was left out: ${reason}.]`);

const imagesOf = memoise((message: Message) => partsOf(message).filter((part) => part.type === "image"));
const measures = new WeakMap<ImagePart, { mediaType: string; side: number }>();

/** The prompt within the model's limits on images. It depends on nothing else, so a past request can be rebuilt. */
export async function fitImages(id: ModelId, prompt: Prompt): Promise<Prompt> {
  if (prompt.messages.every((message) => imagesOf(message).length === 0)) return prompt;
  const limits = limitsOf(id);
  const forms = new Map<ImagePart, ImagePart | TextPart>();
  const shown: ImagePart[] = [];
  const over = (share: number) =>
    shown.length > limits.count * share || shown.reduce((sum, { data }) => sum + data.length, 0) > limits.total * share;
  let lastBreak = 0;

  for (const [index, message] of prompt.messages.entries()) {
    for (const image of imagesOf(message)) {
      const form = await formOf(image, limits);
      forms.set(image, form);
      if (form.type === "image") shown.push(image);
      if (!over(1)) continue;
      // The oldest half goes at once, so that the prefix breaks rarely.
      for (const old of shown.slice(0, -1)) {
        if (!over(0.5)) break;
        forms.set(old, imageNote("newer images took its room"));
        shown.shift();
      }
      lastBreak = index;
    }
  }
  const messages = prompt.messages.map((message, index) =>
    rewrite(message, {
      image: (part) => forms.get(part) ?? part,
      // Signed reasoning is valid only while all before it is unchanged.
      keep: (part) => part.type !== "opaque" || index >= lastBreak,
    }),
  );
  return { ...prompt, messages };
}

async function formOf(image: ImagePart, limits: ImageLimits): Promise<ImagePart | TextPart> {
  if (!image.data) return imageNote("it is empty");
  if (image.data.length > limits.size) {
    return imageNote(`it is over this model's limit of ${(limits.size * 0.75) / MB} MB. Make a smaller copy to see it`);
  }
  const { mediaType, side } = measures.get(image) ?? (await measure(image));
  measures.set(image, { mediaType, side });
  if (!MEDIA_TYPES.includes(mediaType))
    return imageNote("only PNG, JPEG, GIF and WebP can be shown. Convert it to see it");
  if (mediaType === "image/gif" && !limits.gif) return imageNote("this model cannot read a GIF. Convert it to see it");
  if (side > limits.side) return imageNote(`a side is over ${limits.side} pixels. Make a smaller copy to see it`);
  return mediaType === image.mediaType ? image : { ...image, mediaType };
}

/** Providers refuse an image whose bytes are not of the type that it claims, as a JPEG saved as `.png` would be. */
async function measure(image: ImagePart) {
  const { imageMeta } = await import("image-meta");
  try {
    const { type, width, height } = imageMeta(Buffer.from(image.data, "base64"));
    return { mediaType: `image/${type === "jpg" ? "jpeg" : type}`, side: Math.max(width, height) };
  } catch {
    // If it cannot be parsed here, let the server decide.
    return { mediaType: image.mediaType, side: 0 };
  }
}
