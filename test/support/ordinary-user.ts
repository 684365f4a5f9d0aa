import { execFileSync, spawnSync } from "node:child_process";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { PROJECT } from "./world.ts";

const NOBODY = 65534;

/**
 * Runs a module, which may import from "./src", as a user with no privilege, and gives all that it prints. Under root,
 * that user is first given `folder`, and an installation there, since the checkout may be where only root can enter.
 */
export function asOrdinaryUser(contents: string, folder: string, home = folder): string {
  const installed = (name: string) => join(folder, "installed", name);
  buildSync({
    stdin: { contents, resolveDir: PROJECT },
    bundle: true,
    platform: "node",
    format: "esm",
    external: ["@vscode/ripgrep", "picomatch"],
    outfile: installed("main.mjs"),
  });
  for (const name of ["package.json", "dist/programs", "node_modules/picomatch", "node_modules/@vscode"]) {
    cpSync(join(PROJECT, name), installed(name), { recursive: true, dereference: true });
  }
  const isRoot = process.getuid?.() === 0;
  if (isRoot) execFileSync("chown", ["-R", `${NOBODY}:${NOBODY}`, folder]);
  const { stdout, stderr } = spawnSync(process.execPath, [installed("main.mjs")], {
    ...(isRoot && { uid: NOBODY, gid: NOBODY }),
    cwd: folder,
    env: { PATH: isRoot ? "/usr/local/bin:/usr/bin:/bin" : process.env.PATH, HOME: home },
    encoding: "utf8",
  });
  return stdout + stderr;
}
