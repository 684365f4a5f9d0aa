import type { Layout } from "../layout/layout.ts";
import type { Setup } from "../protocol/methods.ts";
import type { SandboxPolicy } from "../sandbox.ts";

/** The programs that a sandbox needs, by their paths on this machine. */
export interface Programs {
  /** Holds the bundles of the `*.entry.ts` files. */
  folder: string;
  ripgrep: string;
}

/** How to start a supervisor. That is all that a tier is. */
export interface Launch {
  program: string;
  args: string[];
  /** For the program itself. It is empty unless given, since `/proc` shows it to commands. */
  environment?: NodeJS.ProcessEnv;
  /** Written to the program before any message. */
  preamble?: string;
  /** Absent if the program is a relay, which plans the sandbox on its own machine. */
  setup?: Setup;
  /** Absent for a relay, and when the sandbox is off. */
  layout?: Layout;
  /** The program that removes the layout's placeholders if the owner dies. A relay outlives its owner, and needs none. */
  sweeper?: string;
  /** Whether ports inside are the host's own. */
  sharesNetwork?: boolean;
  /** What to tell the user if the program fails to start, given what it printed. */
  remedy(stderr: string): string;
  /** Runs once the program has ended. */
  cleanUp?(): void | Promise<void>;
}

export type Launcher = (policy: SandboxPolicy, programs: Programs) => Promise<Launch>;

/** Perdure's own files, in a sandbox that has a file system of its own. */
export const RUNTIME_FOLDER = "/run/perdure";

export const SUPERVISOR = "supervisor.entry.cjs";
export const PROXY_PRELOAD = "proxy-preload.entry.cjs";
export const FETCHER = "fetch.entry.cjs";
export const SIGNER = "sign.entry.cjs";
/** The programs that run inside a sandbox. */
export const INNER_PROGRAMS = [SUPERVISOR, PROXY_PRELOAD, SIGNER, FETCHER];

export const SWEEPER = "sweeper.entry.cjs";
