import { readFileSync, realpathSync, statSync } from "node:fs";
import { type Command, InvalidArgumentError, Option } from "commander";
import { milliseconds } from "../core/duration.ts";
import { messageOf } from "../core/errors.ts";
import type { Flags } from "../host/launcher.ts";
import { ASK_LEVELS } from "../policy/permission.ts";
import { EFFORTS } from "../settings/settings.ts";

/** The flags of every command that opens a store. */
export interface StoreFlags {
  store?: string;
  json?: boolean;
  /** Only where `withTenantFlag` has added it. */
  tenant?: string;
}

/** The flags of a command that runs sessions. Each overrides what the session remembers. */
export type LaunchFlags = StoreFlags & Flags;

export function withStoreFlags(command: Command): Command {
  return command
    .addOption(new Option("--store <path|url>", "the store, if not the one in PERDURE_HOME").env("PERDURE_STORE"))
    .option("--json", "print JSON");
}

export const withTenantFlag = (command: Command) =>
  command.option("--tenant <name>", "the tenant, on a store that has several");

/** Adds the flags that make up a `Launch`, or `only` some. Their values arrive checked, with paths made absolute. */
export function withLaunchFlags(
  command: Command,
  { hidden = false, only }: { hidden?: boolean; only?: string[] } = {},
): Command {
  const options = [
    new Option("-m, --model <id>", "the model, as provider/name").argParser(modelId),
    new Option("--base-url <url>", "the model's API, as in http://localhost:8080/v1").argParser(httpUrl),
    new Option("--fallback <id>", "a model to use if that one is unavailable (repeatable)").argParser(
      repeatable(modelId),
    ),
    new Option("--effort <level>", "the reasoning effort").choices(EFFORTS),
    new Option("--agent <module>", "a module that exports an agent or a workflow by default").argParser(
      existing("file"),
    ),
    new Option("--output-schema <file>", "a JSON Schema for the answer").argParser(schemaFile),
    new Option("-C, --cwd <dir>", "the workspace").argParser(existing("directory")),
    new Option("--worktree", "work in a git worktree of the session's own"),
    new Option("--add-dir <dir>", "one more folder to work in (repeatable)").argParser(
      repeatable(existing("directory")),
    ),
    new Option("--sandbox <mode>", "what commands may access").choices(["read-only", "workspace-write", "off"]),
    new Option("--ask <when>", "which calls wait for approval").choices(ASK_LEVELS),
    new Option("--max-steps <n>", "the most model requests in a turn (none removes any limit)").argParser(
      orNone(count),
    ),
    new Option("--max-tokens <n>", "the most tokens in a turn").argParser(orNone(count)),
    new Option("--max-cost <dollars>", "the highest cost of a turn").argParser(orNone(dollars)),
    new Option("--max-time <duration>", "the longest running time of a turn, as in 90s or 1h").argParser(
      orNone(duration),
    ),
  ];
  for (const option of options) {
    if (!only) command.addOption(option.helpGroup("Remembered by the session:").hideHelp(hidden));
    else if (only.includes(option.attributeName())) command.addOption(option);
  }
  return command;
}

/** For a command that reads a workspace's settings, and runs no session. */
export const withWorkspaceFlag = (command: Command) =>
  command.option("-C, --cwd <dir>", "the workspace (default: the current folder)", existing("directory"));

function refuse(remedy: string): never {
  throw new InvalidArgumentError(remedy);
}

/** The parser of a flag that may be given many times. */
export const repeatable =
  <T>(parse: (text: string) => T) =>
  (text: string, earlier: T[] = []) => [...earlier, parse(text)];

/** A session remembers its limits, so `none` is needed to remove one. */
const orNone = (parse: (text: string) => number) => (text: string) => (text === "none" ? text : parse(text));

export function count(text: string): number {
  return /^\d{1,15}$/.test(text) && Number(text) > 0 ? Number(text) : refuse("Give a whole number, 1 or more.");
}

export const upTo = (most: number) => (text: string) =>
  /^\d+$/.test(text) && Number(text) <= most ? Number(text) : refuse(`Give a whole number from 0 to ${most}.`);

function dollars(text: string): number {
  const amount = Number(/^\$?(\d*\.?\d+)$/.exec(text)?.[1]);
  return amount > 0 && Number.isFinite(amount) ? amount : refuse("Give US dollars above 0, as in 2.50.");
}

export function duration(text: string): number {
  return orRefuse(() => milliseconds(text)) || refuse("Give a time above 0, as in 90s.");
}

export function modelId(text: string): string {
  return /^[^/\s]+\/\S/.test(text) ? text : refuse("Give provider/name, as in ollama/qwen3 or compatible/my-model.");
}

export const isHttpUrl = (text: string) => /^https?:\/\//i.test(text) && URL.canParse(text);

export function httpUrl(text: string): string {
  return isHttpUrl(text)
    ? text
    : refuse("Give an http or https URL that ends in the version, as in http://localhost:8080/v1.");
}

export const existing = (kind: "file" | "directory") => (path: string) => {
  const stats = orRefuse(() => statSync(path, { throwIfNoEntry: false }));
  if (!stats) refuse(`There is no such ${kind}.`);
  return stats.isDirectory() === (kind === "directory") ? realpathSync.native(path) : refuse(`It is not a ${kind}.`);
};

export function jsonValue(text: string): unknown {
  return orRefuse(() => JSON.parse(text), `Give JSON, quoted for the shell, as in '{"stars":5}' or '"some text"'. `);
}

function schemaFile(path: string): Record<string, unknown> {
  const bytes = orRefuse(() => readFileSync(existing("file")(path)));
  const schema = orRefuse(() => JSON.parse(new TextDecoder().decode(bytes)), "It is not JSON: ");
  return schema?.constructor === Object ? schema : refuse('A schema is an object, as in { "type": "object" }.');
}

function orRefuse<T>(read: () => T, preface = ""): T {
  try {
    return read();
  } catch (error) {
    return refuse(preface + messageOf(error));
  }
}

/** Adds the flags that choose a prompt's session and images. */
export const withPromptFlags = (command: Command) =>
  withTenantFlag(command)
    .option("-s, --session <name>", "the session to create or continue")
    .addOption(new Option("-c, --continue", "continue this directory's latest session").conflicts("session"))
    .option("-i, --image <file>", "an image to send with the prompt (repeatable)", repeatable(existing("file")));
