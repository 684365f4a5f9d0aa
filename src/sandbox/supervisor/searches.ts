import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { relative } from "node:path";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { isWithin, type Pattern } from "../protocol/file-rules.ts";
import type { Setup, SupervisorMethods } from "../protocol/methods.ts";
import type { Params } from "../protocol/peer.ts";
import type { SearchResult } from "../sandbox.ts";

const MAX_ERROR_CHARACTERS = 4000;

/** Runs ripgrep. */
export class Searches {
  readonly #setup: Setup;
  readonly #exclusions: string[];
  readonly #running = new Map<string, ChildProcess>();

  constructor(setup: Setup) {
    this.#setup = setup;
    const hidden = setup.rules.areas
      .filter(({ access }) => access === "hidden")
      .map(({ path }) => ({ base: path, glob: "" }));
    this.#exclusions = [...setup.rules.denyRead, ...hidden].flatMap((pattern) => exclusion(setup.workspace, pattern));
  }

  async run({ name, args, maxBytes }: Params<SupervisorMethods["ripgrep"]>): Promise<SearchResult> {
    // The last glob that matches wins, so ours go after the caller's.
    const end = args.includes("--") ? args.indexOf("--") : args.length;
    const child = spawn(this.#setup.ripgrep, ["--no-config", ...args.toSpliced(end, 0, ...this.#exclusions)], {
      cwd: this.#setup.workspace,
      env: this.#setup.environment,
      stdio: ["ignore", "pipe", "pipe"],
    });
    const chunks: Buffer[] = [];
    let bytes = 0;
    let stderr = "";
    child.stdout.on("data", (chunk: Buffer) => {
      chunks.push(chunk);
      bytes += chunk.length;
      if (bytes > maxBytes) child.kill("SIGKILL");
    });
    child.stderr.setEncoding("utf8").on("data", (text) => {
      stderr = (stderr + text).slice(0, MAX_ERROR_CHARACTERS);
    });
    this.#running.set(name, child);
    try {
      const [code] = await once(child, "close");
      const truncated = bytes > maxBytes;
      const stdout = Buffer.concat(chunks).toString("utf8", 0, maxBytes);
      return { code: truncated ? 0 : (code ?? 2), stdout, stderr, truncated };
    } catch (error) {
      throw new PerdureError("sandbox-unavailable", `Cannot start ripgrep: ${messageOf(error)}. Install it as rg.`);
    } finally {
      this.#running.delete(name);
    }
  }

  abort(name: string): void {
    this.#running.get(name)?.kill("SIGKILL");
  }

  abortAll(): void {
    for (const name of this.#running.keys()) this.abort(name);
  }
}

/** The sandbox already keeps these files unreadable. Excluding them avoids an error for each. */
function exclusion(workspace: string, { base, glob }: Pattern): string[] {
  if (!isWithin(workspace, base)) return [];
  const literal = relative(workspace, base).replace(/[\\*?[\]{}]/g, "\\$&");
  return [`--glob=!/${[literal, glob].filter(Boolean).join("/")}`];
}
