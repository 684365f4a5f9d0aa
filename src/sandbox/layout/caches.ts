// Downloads outlast a sandbox in a cache folder for each workspace. The user's caches are only ever read.

import { existsSync, mkdirSync, utimesSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { isWithin } from "../protocol/file-rules.ts";
import type { Layout } from "./layout.ts";
import { entriesOf, inspect } from "./machine.ts";

const UNUSED_MS = 30 * 86_400_000;

const CACHE_FOLDERS = [
  ".npm/_cacache",
  ".cache/pip",
  ".cache/uv",
  ".cache/go-build",
  "go/pkg",
  ".cargo/registry",
  ".cargo/git",
];

/** The folders of the sandbox's home that are kept in `folder`. None may hold another mount, which a link could redirect. */
export function keptCaches({ home, areas, links }: Layout, folder: string): { path: string; source: string }[] {
  markUsed(folder);
  const isFree = (path: string) => ![...areas, ...links].some((one) => isWithin(path, one.path));
  return CACHE_FOLDERS.filter((name) => isFree(join(home, name))).map((name) => {
    const source = join(folder, name.replace(/^\./, "").replace("/", "-"));
    mkdirSync(source, { recursive: true, mode: 0o700 });
    return { path: join(home, name), source };
  });
}

/** Also removes the caches of other workspaces that have long been idle. */
function markUsed(folder: string): void {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  utimesSync(folder, new Date(), new Date());
  for (const other of entriesOf(dirname(folder))) {
    if (Date.now() - (inspect(other)?.mtimeMs ?? Date.now()) > UNUSED_MS)
      rm(other, { recursive: true }).catch(() => {});
  }
}

/** The user's downloads that this project's language can use, with where they belong in the home folder. */
export function usersCaches({ home, workspace, env }: Layout): { source: string; name: string }[] {
  const modules = env.GOMODCACHE || join(env.GOPATH?.split(":")[0] || join(home, "go"), "pkg/mod");
  const crates = join(env.CARGO_HOME || join(home, ".cargo"), "registry");
  return [
    { manifest: "go.mod", source: join(modules, "cache/download"), name: "go/pkg/mod/cache/download" },
    { manifest: "Cargo.toml", source: join(crates, "cache"), name: ".cargo/registry/cache" },
    { manifest: "Cargo.toml", source: join(crates, "index"), name: ".cargo/registry/index" },
  ].filter(({ manifest, source }) => existsSync(join(workspace, manifest)) && existsSync(source));
}
