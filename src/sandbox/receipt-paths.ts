import { createHash } from "node:crypto";
import { lstatSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { linkTarget } from "./protocol/file-rules.ts";

/** A path to a folder that needs no quoting, for sandboxes that see the host's own paths. It is the same after a restart. */
export function plainPath(folder: string): string {
  if (/^[\w./-]+$/.test(folder)) return folder;
  const links = `/tmp/perdure-${process.getuid?.()}`;
  mkdirSync(links, { recursive: true, mode: 0o700 });
  const stats = lstatSync(links);
  if (!stats.isDirectory() || stats.uid !== process.getuid?.()) {
    throw new PerdureError("sandbox-unavailable", `${links} is not a folder of yours. Remove it, and try again.`);
  }
  const link = join(links, createHash("sha256").update(folder).digest("hex").slice(0, 16));
  if (linkTarget(link) === undefined) symlinkSync(folder, link);
  return link;
}
