import { PerdureError } from "../core/errors.ts";

export type SandboxMode = "read-only" | "workspace-write" | "off";

/** How commands are isolated. The default is bubblewrap on Linux, and Seatbelt on macOS. */
export type Tier =
  | { kind: "bubblewrap" }
  | { kind: "seatbelt" }
  | { kind: "gvisor" }
  /** The image needs Node 20 or later, and bash. `runtime` is the engine's, such as `kata` or `runsc`. */
  | { kind: "container"; image: string; engine?: string; runtime?: string }
  /** The workspace is a path on `host`, which needs Node 20 or later, bash, ripgrep and bubblewrap. */
  | { kind: "ssh"; host: string; arguments?: string[] };

/** Each applies to one command with all that it starts. None is set by default. */
export interface SandboxLimits {
  memoryBytes?: number;
  processes?: number;
  cpuSeconds?: number;
  /** The size of any one file, of a command's output, and of all of `/tmp`. */
  diskBytes?: number;
}

/** What a sandbox may touch, as plain data. Paths are absolute. */
export interface SandboxPolicy {
  mode: SandboxMode;
  workspace: string;
  /** A folder for this sandbox alone, made on first use. Receipts stay in it, so give the same one after a restart. */
  directory: string;
  /** More folders that count as workspace. */
  addedDirectories?: string[];
  /** More folders to see and not change, such as skills or a toolchain in an unusual place. */
  readableDirectories?: string[];
  /** Globs to hide. They are absolute, or start with `~/`, or are relative to the workspace. No slash: at any depth. */
  denyRead?: string[];
  /** Globs, as in `denyRead`, that can be read and not changed. */
  denyWrite?: string[];
  /** Hidden even inside the workspace: the store and the user's settings. `.perdure` and git's config need no entry. */
  protectedPaths?: string[];
  /** It works for someone else, so nothing says who the user is: no git identity, git settings or login name. */
  anonymous?: boolean;
  limits?: SandboxLimits;
  tier?: Tier;
  /** Added to the few harmless variables that commands inherit. */
  environment?: Record<string, string>;
  /** Files for the sandbox's own home folder, by their paths in it. */
  homeFiles?: Record<string, string>;
  /** Where packages that commands download are kept for later sandboxes. */
  cacheDirectory?: string;
  /** Where the first reading of git's borrowed objects is kept, if not in `directory`. */
  borrowedList?: string;
  /** The one way out: the host path of an HTTP proxy's Unix socket, and of a PEM file with its certificate authority. */
  egress?: { socket: string; caFile?: string };
}

/** A port on the sandbox's loopback that leads, through the proxy and its checks, to `authority` on the user's machine. */
export interface HostPort {
  port: number;
  authority: string;
}

/** `terminal` gives the shell a pseudo-terminal. For `fetch`, the command is a URL, and the output its page as Markdown. */
export type Runner = "shell" | "terminal" | "fetch";

export const TERMINAL_SIZE = { rows: 40, cols: 120 };

export interface Command {
  /** Run by bash, in the workspace, with no standard input. */
  command: string;
  runner?: Runner;
  /** Names the receipt. Give the call's idempotency key. */
  key: string;
  /** In milliseconds. Without it, there is none. */
  timeout?: number;
  /** Kills the command. `exec` then returns, with the ending `aborted`. */
  signal?: AbortSignal;
  /** Makes a job of the command. `exec` then returns, with the ending `running`. */
  detach?: AbortSignal;
  /** Gets output as it comes. A flood is thinned out. */
  onOutput?(text: string): void;
  /** Added for this command alone. */
  environment?: Record<string, string>;
  /** They replace those of earlier commands. */
  hostPorts?: HostPort[];
  /** Saves a file that the command made against a `denyWrite` glob. If it gives true, the file is removed. */
  save?(path: string): Promise<boolean>;
  /** Runs unsandboxed on the user's machine, with the user's environment. It still dies with its owner. */
  outside?: boolean;
}

/** Standard output and error together, in the order written. */
export interface Output {
  /** All of it, if `omittedBytes` is 0. Else its first 16 kB. */
  head: string;
  /** Empty, if `omittedBytes` is 0. Else the last 32 kB. */
  tail: string;
  omittedBytes: number;
  /** The size of the file at `path`. */
  bytes: number;
  /** A file with the whole, which later commands and `read` can open, after a restart too. Only `[\w./-]`. */
  path: string;
}

export type Ending =
  /** Death by a signal gives 128 plus its number, as in a shell. */
  | { kind: "exited"; code: number }
  | { kind: "timeout" }
  | { kind: "aborted" }
  | { kind: "limit"; limit: keyof SandboxLimits; message: string }
  | { kind: "running" }
  /** Killed part way, with its owner or its sandbox. */
  | { kind: "lost" };

/** What a command did, as far as it got. */
export interface Receipt {
  ending: Ending;
  output: Output;
  outside: boolean;
  /** The files that it created against a write rule. See `Command.save`. */
  removed?: string[];
  /** Messages about writes that succeeded but will not last. */
  discarded?: string[];
}

export interface FileInfo {
  /** With every link resolved. For a missing file, where it would be made. */
  realPath: string;
  /** `other` is a pipe, a socket or a device. */
  kind: "file" | "directory" | "other" | "missing";
  size: number;
  /** Milliseconds since 1970. */
  modified: number;
}

export interface WriteOptions {
  /** The call's idempotency key. */
  key?: string;
  /** Throws `file-changed` unless the file still has this SHA-256, in base64url, or for null is still missing. */
  replaces?: string | null;
}

export interface SearchResult {
  /** Ripgrep's: 0 found, 1 found nothing, 2 had an error. 0 when truncated. */
  code: number;
  stdout: string;
  stderr: string;
  /** It was stopped at `maxBytes`. */
  truncated: boolean;
}

/** A `warning` is for the user, and the others are for the model. */
export interface SandboxNotice {
  kind: "rebuilt" | "discarded" | "warning";
  text: string;
}

/**
 * Everything that the coding tools do to a machine, which may not be this one.
 *
 * It starts on first use, and again after it is lost. Relative paths start at the workspace. Methods throw `SandboxLost`,
 * or a `PerdureError`: `sandbox-unavailable` (nothing began), `sandbox-denied`, `file-not-found`, `not-a-file`, `file-error`.
 */
export interface Sandbox {
  /** Returns when the shell ends, even if it leaves children. After a timeout or abort, all that it started is dead. */
  exec(command: Command): Promise<Receipt>;
  /** Starts a background job and returns. Follow it with `receipt(key)`. */
  start(command: Omit<Command, "signal" | "detach" | "onOutput">): Promise<void>;
  /** Kills a job and all that it started. Undefined if no such command ever began. */
  stop(key: string): Promise<Receipt | undefined>;
  /** Types into a job's terminal. */
  type(key: string, text: string): Promise<void>;
  /** How a job ends, once it has left `jobs`. Undefined if this sandbox never had it, or was lost. */
  ended(key: string): Promise<Ending | undefined>;
  /** The keys of the jobs that are running. It starts nothing. */
  jobs(): string[];
  /** Undefined if the command never began. `from`, an earlier `output.bytes`, leaves out what was already read. */
  receipt(key: string, options?: { from?: number }): Promise<Receipt | undefined>;

  /** Runs ripgrep in the workspace with these arguments. Denied files are left out. `maxBytes` is 1 MB by default. */
  ripgrep(args: string[], options?: { maxBytes?: number; signal?: AbortSignal }): Promise<SearchResult>;
  stat(path: string): Promise<FileInfo>;
  /** Reads up to `length` bytes (at most and by default `MAX_FILE_BYTES`) of a regular file. `size` is the file's. */
  read(path: string, range?: { offset?: number; length?: number }): Promise<{ data: Buffer; size: number }>;
  /**
   * Replaces a file atomically, through any link, keeping its mode and owner. Makes missing folders. A file with
   * several hard links is written in place, and until that is done its old content is at `copyPath(key)`.
   */
  write(path: string, data: Uint8Array | string, options?: WriteOptions): Promise<void>;
  copyPath(key: string): string;
  /** Keeps text beside the receipts, in any mode, and gives a path like that of `Output`. */
  save(key: string, text: string): Promise<string>;
  /** Deletes the output that the receipt of a finished command holds. */
  discard(key: string): Promise<void>;

  /** Replaces the policy's rules for files. If they differ, the sandbox is rebuilt. */
  setRules(rules: Pick<SandboxPolicy, "denyRead" | "denyWrite">): Promise<void>;
  /** The top of the workspace's repository, if that is on this machine and commands cannot change its settings. */
  guardedRepository(): Promise<string | undefined>;
  /** The ports that commands listen on. It starts nothing, and gives none where the network is the machine's own. */
  listening(): Promise<number[]>;
  /** Lets the user's browser reach a port inside, until the sandbox closes. Gives the URL, which is on loopback. */
  openPort(port: number): Promise<string>;
  /** The notices since the last call. Call it after each use, and after `close`. */
  takeNotices(): SandboxNotice[];
  /** Kills everything inside, and leaves only the receipts. */
  close(): Promise<void>;
}

/** The most that one `read` or `write` moves. */
export const MAX_FILE_BYTES = 32 * 1024 * 1024;

/** The sandbox died during a request, whose outcome is unknown. The next use makes a new one. */
export class SandboxLost extends PerdureError {
  override readonly name = "SandboxLost";

  constructor(cause: string) {
    super("sandbox-lost", `The sandbox was lost: ${cause}. A new one is made on next use.`);
  }
}
