import { isDeepStrictEqual } from "node:util";
import type {
  BlobResourceContents,
  CallToolResult,
  ContentBlock,
  TextResourceContents,
} from "@modelcontextprotocol/client";
import { json, type Part, PDF, text } from "../core/content.ts";
import { orUndefined } from "../settings/paths.ts";

/** A tool's result as the model gets it. Servers repeat structured content as text, which would double its cost. */
export function partsOfResult({ content = [], structuredContent }: CallToolResult): Part[] {
  const parts = content.map(partOf);
  if (structuredContent === undefined) return parts;
  const others = parts.filter((part) => part.type !== "text" || !repeats(part.text, structuredContent));
  return [json(structuredContent), ...others];
}

function repeats(text: string, value: unknown): boolean {
  if ((typeof value === "object" && value ? Object.values(value) : [value]).includes(text)) return true;
  return orUndefined(() => isDeepStrictEqual(JSON.parse(text), value)) ?? false;
}

export function partOf(block: ContentBlock): Part {
  switch (block.type) {
    case "text":
      return text(block.text);
    case "image":
      return { type: "image", mediaType: block.mimeType, data: block.data };
    case "audio":
      return text(`[Audio of type ${block.mimeType}, which cannot be shown]`);
    case "resource_link":
      return text(`[Resource ${block.name}: ${block.uri}] ${block.description ?? ""}`.trim());
    case "resource":
      return partOfResource(block.resource);
  }
}

export function partOfResource(resource: TextResourceContents | BlobResourceContents): Part {
  if ("text" in resource) return text(resource.text);
  const { uri, blob, mimeType = "application/octet-stream" } = resource;
  if (mimeType.startsWith("image/")) return { type: "image", mediaType: mimeType, data: blob };
  if (mimeType === PDF) return { type: "file", mediaType: PDF, name: uri.split("/").at(-1)?.slice(0, 255), data: blob };
  if (mimeType.startsWith("text/")) return text(Buffer.from(blob, "base64").toString());
  return text(`[Resource ${uri}: ${Buffer.byteLength(blob, "base64")} bytes of ${mimeType}, which cannot be shown]`);
}
