// A real terminal for the built command: a tmux server of its own, whose screen can be read.

import { execFile, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, vi } from "vitest";
import { COMMAND, until, type World } from "./world.ts";

const quote = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;

export class Terminal {
  readonly #world: World;
  // A socket's path must be short.
  readonly #folder = mkdtempSync(join(tmpdir(), "tmux-"));

  constructor(world: World) {
    this.#world = world;
  }

  start(args: string[], size?: { columns?: number; rows?: number }): Promise<this> {
    return this.startProgram([process.execPath, COMMAND, ...args], size);
  }

  /** Runs a program in a shell, which then prints its exit code and whether the terminal's modes are as before. */
  async startProgram(words: string[], { columns = 100, rows = 40 } = {}): Promise<this> {
    this.#world.linkCompiledCode();
    const command = words.map(quote).join(" ");
    const script = `before=$(stty -g); sh -c 'echo $$ >"$0"; exec "$@"' ${this.#folder}/pid ${command}; code=$?
      [ "$before" = "$(stty -g)" ] && modes=restored; echo "[exit $code, $modes]"; exec sleep 600`;
    await this.tmux("new-session", "-d", "-x", `${columns}`, "-y", `${rows}`, "sh", "-c", script);
    return this;
  }

  async tmux(...args: string[]): Promise<string> {
    const options = { cwd: this.#world.workspace, env: this.#world.env };
    const all = ["-u", "-f", "/dev/null", "-S", join(this.#folder, "socket"), ...args];
    return (await promisify(execFile)("tmux", all, options)).stdout;
  }

  /** The scrollback and the screen. With `styled`, their escape sequences too. */
  text({ styled = false } = {}): Promise<string> {
    return this.tmux("capture-pane", "-p", "-S", "-", ...(styled ? ["-e"] : []));
  }

  /** Waits until the terminal shows this, and gives all that it shows. */
  shows(expected: string | RegExp): Promise<string> {
    return this.#until((text) => expect(text).toMatch(expected));
  }

  lacks(expected: string | RegExp): Promise<string> {
    return this.#until((text) => expect(text).not.toMatch(expected));
  }

  /** Presses keys, by tmux's names for them. */
  async press(...keys: string[]): Promise<void> {
    await this.tmux("send-keys", ...keys);
  }

  async type(text: string): Promise<void> {
    await this.tmux("send-keys", "-l", "--", text);
  }

  async enter(text: string): Promise<void> {
    await this.type(text);
    await this.press("Enter");
  }

  async paste(text: string): Promise<void> {
    await this.tmux("set-buffer", "--", text, ";", "paste-buffer", "-p");
  }

  kill(signal: NodeJS.Signals): void {
    process.kill(this.#pid, signal);
  }

  /** Closes it, and waits until the command has stopped writing to the world. */
  async dispose(): Promise<void> {
    await this.close();
    await until(() => !this.running);
    rmSync(this.#folder, { recursive: true });
  }

  get running(): boolean {
    // A process that nobody has reaped yet is listed too.
    return /^\s*[^Z\s]/.test(spawnSync("ps", ["-o", "stat=", "-p", `${this.#pid}`], { encoding: "utf8" }).stdout);
  }

  /** As when its window is closed. */
  async close(): Promise<void> {
    await this.tmux("kill-server").catch(() => {});
  }

  get #pid(): number {
    return Number(this.#world.read(join(this.#folder, "pid")));
  }

  #until(check: (text: string) => void): Promise<string> {
    const look = async () => {
      const text = await this.text();
      check(text);
      return text;
    };
    return vi.waitFor(look, { timeout: 90_000, interval: 40 });
  }
}
