// Which version of each file the model knows, so that `write` cannot wipe a change that it has not read.

import { hash as digest } from "node:crypto";
import type { SessionContext } from "../../index.ts";

interface Seen {
  hash: string;
  /** The file changed after an earlier read, and the new version has been read only up to this line. */
  unreadFrom?: number;
}

const namespaceOf = (realPath: string) => `seen ${realPath}`;

export const hashOf = (bytes: Buffer) => digest("sha256", bytes, "base64url");

/** False for a file that the model has never read. */
export function hasSeen(ctx: SessionContext, realPath: string, hash: string): boolean {
  const seen = ctx.recall<Seen>(namespaceOf(realPath));
  return seen?.hash === hash && seen.unreadFrom === undefined;
}

export const changedSinceRead = (ctx: SessionContext, realPath: string, hash: string) =>
  ctx.recall(namespaceOf(realPath)) !== undefined && !hasSeen(ctx, realPath, hash);

/** Logged with the call's outcome. `next` is the first line that a page left out. */
export function markSeen(
  ctx: SessionContext,
  realPath: string,
  hash: string,
  page: { from?: number; next?: number } = {},
): void {
  if (hasSeen(ctx, realPath, hash)) return;
  const earlier = ctx.recall<Seen>(namespaceOf(realPath));
  const seen: Seen = { hash };
  if (earlier) {
    const unread = (earlier.hash === hash && earlier.unreadFrom) || 1;
    seen.unreadFrom = (page.from ?? 1) > unread ? unread : page.next && Math.max(page.next, unread);
  }
  void ctx.remember(namespaceOf(realPath), seen);
}
