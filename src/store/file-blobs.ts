// A file is stored as one blob however many messages contain it. The text around it stays in the event's row.

import type { Part } from "../core/content.ts";
import { isBlob } from "./rows.ts";

/** Splits content into its files (the blob) and the JSON of the text before and after them. */
export function splitAtFiles(content: string): { blob: string; around?: string } {
  if (!content.startsWith("[{") || !content.includes('{"type":"file"')) return { blob: content };
  const parts: Part[] = JSON.parse(content);
  const isFile = (part: Part) => part?.type === "file";
  const listed = JSON.stringify(parts.slice(parts.findIndex(isFile), parts.findLastIndex(isFile) + 1));
  // The first file's name comes before its data, and so may differ too.
  const blob = listed.slice(listed.indexOf('"data":"'), -1);
  const at = isBlob(blob) ? content.indexOf(blob) : -1;
  if (at < 0) return { blob: content };
  return { blob, around: JSON.stringify([content.slice(0, at), content.slice(at + blob.length)]) };
}

/** Rebuilds an event's content from its row and its blob. */
export function joinBlob(own: string | null, blob: string | null): string | null {
  if (own === null || blob === null) return own ?? blob;
  const [before, after] = JSON.parse(own);
  return before + blob + after;
}
