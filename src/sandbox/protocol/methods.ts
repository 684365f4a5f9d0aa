import type {
  Ending,
  FileInfo,
  HostPort,
  Output,
  Runner,
  SandboxLimits,
  SandboxNotice,
  SearchResult,
} from "../sandbox.ts";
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
  /** The supervisor's own variables are a container image's, and commands get them beneath `environment`. */
  inImage?: true;
  limits: SandboxLimits;
  rules: FileRules;
  /** What git should know of the user, whose own files are hidden. */
  git?: GitSetup;
  /** Absent where commands have the user's real home folder. */
  home?: HomeSetup;
  /** `preload` is the path of the script that routes Node's `fetch` through the proxy. */
  proxy?: { preload: string; authority?: string; port?: number };
}

export interface HomeSetup {
  path: string;
  files: Record<string, string>;
  /** Read-only caches, each with the folder of the home that gets links to its files. */
  linked: [from: string, name: string][];
}

type GitSettings = [key: string, value: string][];

export interface GitSetup {
  settings: GitSettings;
  /** The settings of other repositories than the workspace's, by git folder. */
  repositories: { folder: string; settings: GitSettings }[];
  /** These outrank a repository's own. */
  forced: GitSettings;
  ignore: string;
  attributes: string;
  /** Why no commit may be made. */
  refusal?: string;
}

/** Git's default signing program for each `gpg.format`. */
export const SIGNING_PROGRAMS: Record<string, string> = { openpgp: "gpg", x509: "gpgsm", ssh: "ssh-keygen" };

/** A commit or tag in base 64, with git's `gpg.format` and `user.signingkey`. */
export interface SignRequest {
  format: string;
  key: string;
  payload: string;
}

/** How the signing program ended. The signature is in `stdout`. */
export interface Signature {
  code: number;
  stdout: string;
  stderr: string;
}

/** A receipt without what the owner knows better than the supervisor: where it is, and whether it ran outside. */
export interface Progress {
  ending: Ending;
  output: Omit<Output, "path">;
  /** The files that were written in the sandbox's own home folder. */
  inHome?: string[];
}

export const NO_OUTPUT: Progress["output"] = { head: "", tail: "", omittedBytes: 0, bytes: 0 };

/** What the owner asks of a supervisor. A `name` is a receipt's file name, without its extension. */
export interface SupervisorMethods extends TunnelMethods {
  /** A relay gets no set-up, and builds its own. */
  setUp(setup: Setup | undefined): void;
  ping(params: null): void;
  listening(params: null): number[];
  setGit(git: GitSetup): void;
  start(params: {
    name: string;
    key: string;
    command: string;
    runner?: Runner;
    timeout?: number;
    environment?: Record<string, string>;
    hostPorts?: HostPort[];
    live: boolean;
  }): void;
  type(params: { name: string; text: string }): void;
  wait(params: { name: string }): Progress;
  /** Stops a command or a search. */
  abort(params: { name: string }): void;
  receipt(params: { name: string; from?: number }): Progress;
  save(params: { name: string; data: string }): void;
  rawOutput(params: { name: string; from: number; length: number }): { data: string; size: number };
  /** Overwrites parts of a command's output, and keeps its length. */
  mask(params: { name: string; ranges: [start: number, length: number][] }): void;
  /** Removes a file, a link or an empty folder. */
  remove(params: { path: string }): void;
  discard(params: { name: string }): void;
  ripgrep(params: { name: string; args: string[]; maxBytes: number }): SearchResult;
  stat(params: { path: string }): FileInfo;
  read(params: { path: string; offset: number; length: number }): { data: string; size: number };
  write(params: { path: string; data: string; name: string; replaces?: string | null }): void;
}

/** What a supervisor may ask of its owner. It runs beside the commands, so they can ask for the same. */
export interface OwnerMethods extends TunnelMethods {
  output(params: { name: string; text: string }): void;
  sign(request: SignRequest): Signature | null;
  /** Accepted only from a relay, which runs outside the sandbox on another machine. */
  notice(notice: SandboxNotice): void;
}
