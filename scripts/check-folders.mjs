// The folder rule: each folder imports only from the rows above its own, and the first two rows are pure.

import { readFileSync } from "node:fs";
import { posix } from "node:path";
import { globSync } from "tinyglobby";

const ROWS = [
  ["core"],
  ["context", "policy", "transcript"],
  ["settings", "files"],
  ["store", "models", "sandbox", "workspace"],
  ["tools"],
  ["runtime"],
  ["compose"],
  ["index.ts"],
  ["coding", "mcp", "observe", "cluster", "testing", "client"],
  ["host"],
  ["server"],
  ["daemon"],
  ["cli", "console"],
];
const PURE = ROWS.slice(0, 2).flat();

const IMPORT = /(?:\bfrom |\bimport |\bimport\()"([^"]+)"/g;
const COMMENT = /\/\*[\s\S]*?\*\/|(?<=^|\s)\/\/.*/g;
/** Ways to reach the clock, chance or the world. Hashing and joining paths are pure, so those imports are let in. */
const IMPURE = [
  /"node:(?!path(?:\/posix)?"|crypto")[^"]+"/g,
  /\b(?:Date\.now|Math\.random|random(?:UUID|Bytes|Int)|getRandomValues|new Date\(\))/g,
  /(?<![.\w])(?:(?:process|performance|console|globalThis)\.[a-z]\w*|(?:fetch|setTimeout|setInterval|setImmediate)\()/g,
];

const NAMED_IMPORT = /\bimport (type )?\{([^}]*)\} from "(\.[^"]+)"/g;
const PUBLIC = new Set(
  readFileSync("src/index.ts", "utf8")
    .replace(/"[^"]*"/g, "")
    .match(/\w+/g),
);
/** Their internals can do what a user's code cannot. Types and pure functions give no such access. */
const RUNTIME = ["store", "models", "tools", "runtime", "compose"];

/** An interface reaches sessions through the host, the transcript and the public API, and never through these. */
const INTERFACES = ["cli", "server", "console"];
const INTERNALS = ["runtime", "store", "cluster"];
/** Commands that maintain a store or a cluster are the exception. */
const MAINTENANCE =
  /^src\/cli\/(with-store|deleting|demo\/console|commands\/(cluster|delete|erase|trace|verify|versions|worker|workspace))\.ts$/;

const folderOf = (path) => path.replace(/^src\//, "").split("/")[0];
const rowOf = (folder) => ROWS.findIndex((row) => row.includes(folder));

function* problemsOf(file) {
  const folder = folderOf(file);
  if (rowOf(folder) < 0) return yield "is in no row. Add its folder to scripts/check-folders.mjs";
  const code = readFileSync(file, "utf8").replace(COMMENT, "");
  for (const [, specifier] of code.matchAll(IMPORT)) {
    if (!specifier.startsWith(".")) continue;
    const target = folderOf(posix.join(posix.dirname(file), specifier));
    if (target !== folder && rowOf(target) >= rowOf(folder)) yield `imports ${specifier}, which is not in a row above`;
    if (INTERFACES.includes(folder) && INTERNALS.includes(target) && !MAINTENANCE.test(file)) {
      yield `imports ${specifier}. An interface goes through src/host, src/transcript or src/index.ts`;
    }
  }
  if (folder === "coding") yield* privateImportsOf(file, code);
  if (!PURE.includes(folder)) return;
  for (const pattern of IMPURE) {
    for (const [use] of code.matchAll(pattern)) yield `must be pure, but uses ${use}`;
  }
}

/** The coding agent is built as a user's code would be. */
function* privateImportsOf(file, code) {
  for (const [, onlyTypes, list, specifier] of code.matchAll(NAMED_IMPORT)) {
    const target = folderOf(posix.join(posix.dirname(file), specifier));
    if (!PURE.includes(target) && !RUNTIME.includes(target)) continue;
    for (const [, type = onlyTypes, name] of list.matchAll(/(type )?(\w+)/g)) {
      if (PUBLIC.has(name)) yield `imports ${name} from ${specifier}. Take it from src/index.ts`;
      else if (!type && RUNTIME.includes(target)) yield `imports ${name}, which a user cannot`;
    }
  }
}

for (const file of globSync("{src,console}/**/*.{ts,tsx}", { ignore: ["**/*.d.ts", "**/node_modules"] })) {
  for (const problem of problemsOf(file)) {
    console.error(`${file} ${problem}`);
    process.exitCode = 1;
  }
}
