import { dirname } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { readSettingsFile } from "./file.ts";
import { list, object, type ValueOf } from "./schema.ts";
import { text } from "./values.ts";

const MANIFEST = object({
  sources: list(object({ git: text, ref: text, path: text }, { required: ["git"] })),
  mounts: list(object({ from: text, path: text }, { required: ["from", "path"] })),
  setup: text,
  outputs: list(text),
});

/** Reads a workspace's manifest, which is written as the settings are. */
export function readManifest(file: string): ValueOf<typeof MANIFEST> {
  const manifest = readSettingsFile(MANIFEST, file, dirname(file));
  if (manifest) return manifest;
  throw new PerdureError("invalid-manifest", `${file} is missing or empty. A manifest lists sources and mounts.`);
}
