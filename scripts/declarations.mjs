// Keeps the declarations that the package's exports reach, name by name. The others would need the types of libraries
// that are built in. It reads only what tsc writes, in which each statement starts a line, and .ci/installs checks the result.

import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";

const FOLDER = "dist/types";
const TSC = join(dirname(createRequire(import.meta.url).resolve("typescript/package.json")), "bin/tsc");
const COMMENT = /\/\*[\s\S]*?\*\//g;
/** Where a statement begins, with its comment. What is inside one is indented, or follows no such word. */
const START = /^(?:\/\*\*(?:[^*]|\*(?!\/))*\*\/\n)*(?:import|export|declare|interface|type) /gm;
const LIST = /^(import|export) (type )?\{(.*)\}(?: from "(.+)")?;$/m;
const EVERYTHING = /^export (?:type )?\* from "(.+)";$/m;
const DECLARED = /^(?:export )?(?:declare )?(?:abstract )?(?:class|function|const|let|interface|type) ([\w$]+)/m;

export function buildDeclarations(exports) {
  const all = mkdtempSync(join(tmpdir(), "perdure-types-"));
  const files = new Map();
  const partsOf = (file) => files.get(file) ?? files.set(file, split(readFileSync(join(all, file), "utf8"))).get(file);

  /** Keeps what a file says of a name, or with none, all that it says. */
  function keep(file, name) {
    const keepFrom = (path, other) =>
      path.startsWith(".") && keep(join(dirname(file), path.replace(/\.[jt]s$/, ".d.ts")), other);
    for (const part of partsOf(file)) {
      if (part.everythingFrom) {
        part.kept = true;
        keepFrom(part.everythingFrom, name);
      }
      if (part.kept || (name && part.name !== name)) continue;
      part.kept = true;
      if (part.from) keepFrom(part.from, part.original);
      else {
        const code = part.text.replace(COMMENT, "");
        for (const [, path, other] of code.matchAll(/import\("(.+?)"\)(?:\.([\w$]+))?/g)) keepFrom(path, other);
        for (const word of new Set(code.match(/[\w$]+/g))) keep(file, word);
      }
    }
  }

  try {
    // Not npx, which under `npm install --global` looks only among the global packages.
    execFileSync(process.execPath, [TSC, "--outDir", all], { stdio: "inherit" });
    for (const { types } of Object.values(exports)) if (types) keep(relative(FOLDER, types));
  } finally {
    rmSync(all, { recursive: true, force: true });
  }
  for (const [file, parts] of files) {
    mkdirSync(dirname(join(FOLDER, file)), { recursive: true });
    // Without the last line, a declaration that is not exported would count as if it were.
    writeFileSync(join(FOLDER, file), `${parts.flatMap(({ kept, text }) => (kept ? text : [])).join("")}export {};\n`);
  }
}

/** A file as parts with one name each, so that a list of imports or exports becomes a statement for each. */
function split(source) {
  const starts = [...source.matchAll(START)].map(({ index }) => index);
  return starts.flatMap((start, place) => {
    const text = source.slice(start, starts[place + 1]);
    const code = text.replace(COMMENT, "");
    const [, verb, type = "", list, from] = LIST.exec(code) ?? [];
    if (!verb) return { name: DECLARED.exec(code)?.[1], everythingFrom: EVERYTHING.exec(code)?.[1], text };
    return (list.match(/[\w$][^,]*[\w$]|[\w$]/g) ?? []).map((item) => {
      const [original, name = original] = item.replace(/^type /, "").split(" as ");
      return { name, original, from, text: `${verb} ${type}{ ${item} }${from ? ` from "${from}"` : ""};\n` };
    });
  });
}
