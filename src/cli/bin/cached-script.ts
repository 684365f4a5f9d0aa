// Most of a start would go on compiling, so V8's compiled code is kept between runs.

import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { Script } from "node:vm";

/** By now a start has run, and V8 has not yet dropped the code that only a start needs. */
const KEEP_AFTER_MS = 3000;
const PREFIX = "script-";

/**
 * Runs a script of the build and gives its exports. V8 compares only its length with the cache's, so it needs a `hash`.
 * Each script, named by its `use`, has a cache of its own.
 */
export function loadScript(filename: string, folder: string, hash: string, use: string): unknown {
  const build = `${PREFIX}${hash}-${process.version}-${process.arch}`;
  const name = `${build}-${use}`;
  const cachedData = attempt(() => readFileSync(join(folder, name)));
  const script = new Script(readFileSync(filename, "latin1"), { filename, cachedData });
  if (!cachedData || script.cachedDataRejected) {
    let kept = false;
    const keepOnce = (exitCode = 0) => {
      // A command that was refused has compiled too little to be worth keeping.
      if (!kept && exitCode === 0) attempt(() => keep(script, folder, build, name));
      kept = true;
    };
    setTimeout(keepOnce, KEEP_AFTER_MS).unref();
    process.once("exit", keepOnce);
  }
  const module = { exports: {} };
  script.runInThisContext()(require, module, importModule, pathToFileURL(filename).href);
  return module.exports;
}

/** What a start needs is required, which spares it the loader of modules. */
async function importModule(name: string): Promise<unknown> {
  return name.startsWith("node:") ? require(name) : import(name);
}

/** V8 trusts what it reads, so the file is whole on disk before it gets its name. The folder's parent must exist. */
function keep(script: Script, folder: string, build: string, name: string): void {
  attempt(() => mkdirSync(folder, { mode: 0o700 }));
  for (const earlier of readdirSync(folder)) {
    const isStale = !earlier.startsWith(build) || earlier.startsWith(name);
    if (earlier.startsWith(PREFIX) && isStale) rmSync(join(folder, earlier), { force: true });
  }
  const unfinished = join(folder, `${name}.${process.pid}`);
  writeFileSync(unfinished, script.createCachedData(), { mode: 0o600, flush: true });
  renameSync(unfinished, join(folder, name));
}

/** Without a cache, the command is only slower. */
function attempt<T>(use: () => T): T | undefined {
  try {
    return use();
  } catch {
    return undefined;
  }
}
