import type { Ending, FileInfo, Output, SandboxLimits, SandboxNotice, SearchResult } from "../sandbox.ts";
import type { FileRules } from "./file-rules.ts";
import type { TunnelMethods } from "./tunnels.ts";

/** All that a supervisor knows. Paths are as it sees them. */
export interface Setup {
  workspace: string;
  receipts: string;
  /** An empty folder for its own use. Without it, it makes one, and removes it at the end. */
  scratch?: string;
  ripgrep: string;
  environment: Record<string, string>;
  limits: SandboxLimits;
  rules: FileRules;
  /** What git should know of the user, whose own files are hidden. */
  git?: { settings: [key: string, value: string][]; ignore: string };
  /** `preload` is the path of the script that leads Node's `fetch` to the proxy. */
  proxy?: { preload: string; authority?: string; port?: number };
}

/** A receipt without what the owner knows better than the supervisor: where it is, and whether it ran outside. */
export interface Progress {
  ending: Ending;
  output: Omit<Output, "path">;
}

export const NO_OUTPUT: Progress["output"] = { head: "", tail: "", omittedBytes: 0, bytes: 0 };

/** What the owner asks of a supervisor. A `name` is a receipt's file name, without its extension. */
export interface SupervisorMethods extends TunnelMethods {
  /** A relay gets none, and makes its own. */
  setUp(setup: Setup | undefined): void;
  ping(params: null): void;
  start(params: {
    name: string;
    key: string;
    command: string;
    timeout?: number;
    environment?: Record<string, string>;
    live: boolean;
  }): void;
  wait(params: { name: string }): Progress;
  /** Stops a command or a search. */
  abort(params: { name: string }): void;
  receipt(params: { name: string; from?: number }): Progress;
  save(params: { name: string; data: string }): void;
  discard(params: { name: string }): void;
  ripgrep(params: { name: string; args: string[]; maxBytes: number }): SearchResult;
  stat(params: { path: string }): FileInfo;
  read(params: { path: string; offset: number; length: number }): { data: string; size: number };
  write(params: { path: string; data: string; name: string; replaces?: string | null }): void;
}

/** What a supervisor may ask of its owner. It runs beside the commands, so it is given no power that they lack. */
export interface OwnerMethods extends TunnelMethods {
  output(params: { name: string; text: string }): void;
  /** Heard only from a relay, which stands outside the wall on another machine. */
  notice(notice: SandboxNotice): void;
}
