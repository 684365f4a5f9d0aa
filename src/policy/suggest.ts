// What "approve for the session" grants: repeats of the same job, and no more than a person would expect.

import { escapePattern, UNKNOWN } from "./wildcard.ts";

const names = (list: string) => new Set(list.split(" "));

const WITH_SUBCOMMANDS = names(
  "apt apt-get aws az brew bun bundle cargo composer conda deno docker dotnet gcloud gem gh git go gradle gradlew " +
    "helm just kubectl make mvn npm npx bunx uvx pip pip3 pnpm podman poetry rake systemctl terraform uv yarn",
);
/** Subcommands that mean nothing without the word after them. */
const RUNNERS = names("run run-script exec x dlx compose pip tool");
/** Programs that are named by group and then by verb, as in `gh pr view`. */
const GROUPED = names("aws az gcloud gh");
const INTERPRETERS = /^(node|python[\d.]*|ruby|perl|php|lua|tsx|(ba|da|z|k|a)?sh|source|\.)$/;
/** Programs whose risk depends entirely on their arguments, so only the exact command is suggested. */
const EXACT = names("awk chmod chown cp curl dd doas find kill ln mv nc pkill rm rsync scp sed ssh su sudo tee wget");

/** How many leading words identify the command. Undefined if no argument may vary. */
function stemLength(program: string, [first = "", second = ""]: string[]): number | undefined {
  const named = (word: string) => /^[\w@.][^\s\0]*$/.test(word);
  if (EXACT.has(program)) return undefined;
  if (INTERPRETERS.test(program) && first === "-m") return named(second) ? 3 : undefined;
  if (!INTERPRETERS.test(program) && !WITH_SUBCOMMANDS.has(program)) return 1;
  if (!named(first)) return undefined;
  if (RUNNERS.has(first) || GROUPED.has(program)) return named(second) ? 3 : undefined;
  return 2;
}

/** A pattern such as `npm test *`. Undefined if the command is only known at run time, or is too long. */
export function suggestPattern(program: string, assignments: string[], words: string[]): string | undefined {
  const length = words.length > 0 ? stemLength(program, words.slice(1)) : undefined;
  const stem = [...assignments, ...words.slice(0, length)].join(" ");
  if (stem.includes(UNKNOWN) || stem.length > 1000) return undefined;
  return escapePattern(stem).replace(/\s+/g, " ").trim() + (length ? " *" : "");
}
