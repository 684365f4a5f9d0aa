// Most of start-up is compilation, so V8's compiled code is cached between runs.
// Any error in reading or writing the cache is ignored, since the command is only slower without it.

import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { Script } from "node:vm";
import { orUndefined } from "../../settings/paths.ts";

/** Late enough that start-up is over, and early enough that V8 has not yet dropped the code that only start-up uses. */
const WRITE_AFTER_MS = 3000;
const PREFIX = "script-";

/**
 * Runs a bundled script and returns its exports. V8 checks a cache only against the script's length, so the cache's
 * name includes `hash`. Each script has its own cache, named by `use`.
 */
export function loadScript(filename: string, folder: string, hash: string, use: string): unknown {
  const build = `${PREFIX}${hash}-${process.version}-${process.arch}`;
  const name = `${build}-${use}`;
  const cachedData = orUndefined(() => readFileSync(join(folder, name)));
  const script = new Script(readFileSync(filename, "latin1"), { filename, cachedData });
  if (!cachedData || script.cachedDataRejected) {
    let written = false;
    const writeOnce = (exitCode = 0) => {
      // A command that failed early has compiled too little to be worth caching.
      if (!written && exitCode === 0) orUndefined(() => writeCache(script, folder, build, name));
      written = true;
    };
    setTimeout(writeOnce, WRITE_AFTER_MS).unref();
    process.once("exit", writeOnce);
  }
  const module = { exports: {} };
  script.runInThisContext()(require, module, importModule, pathToFileURL(filename).href);
  return module.exports;
}

/** Built-in modules are required instead of imported, so that start-up avoids the ES module loader. */
async function importModule(name: string): Promise<unknown> {
  return name.startsWith("node:") ? require(name) : import(name);
}

/** V8 does not validate a cache, so it is written atomically. The folder's parent must exist. */
function writeCache(script: Script, folder: string, build: string, name: string): void {
  orUndefined(() => mkdirSync(folder, { mode: 0o700 }));
  for (const earlier of readdirSync(folder)) {
    const isStale = !earlier.startsWith(build) || earlier.startsWith(name);
    if (earlier.startsWith(PREFIX) && isStale) rmSync(join(folder, earlier), { force: true });
  }
  const unfinished = join(folder, `${name}.${process.pid}`);
  writeFileSync(unfinished, script.createCachedData(), { mode: 0o600, flush: true });
  renameSync(unfinished, join(folder, name));
}
