import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";

const FOLDER = "dist/types";
const RELATIVE_IMPORT = /(?<=(?:from |import |import\()")\.[^"]*(?=\.[jt]s")/g;

/** Writes the declarations that the package's exports reach, and no others. */
export function buildDeclarations(exports) {
  const all = mkdtempSync(join(tmpdir(), "perdure-types-"));
  try {
    execFileSync("npx", ["--no", "--", "tsc", "--outDir", all], { stdio: "inherit" });
    const reached = new Set(Object.values(exports).flatMap(({ types }) => (types ? relative(FOLDER, types) : [])));
    for (const file of reached) {
      cpSync(join(all, file), join(FOLDER, file));
      for (const [path] of readFileSync(join(all, file), "utf8").matchAll(RELATIVE_IMPORT)) {
        reached.add(join(dirname(file), `${path}.d.ts`));
      }
    }
  } finally {
    rmSync(all, { recursive: true, force: true });
  }
}
