import { Console } from "node:console";
import { Writable } from "node:stream";
import { matchesKey, ProcessTerminal, setCapabilities, TuiMainScreen } from "@earendil-works/pi-tui";
import { resetTerminalOnKill } from "./reset-on-kill.ts";
import { note } from "./view/blocks.ts";
import { type Dialog, dialogLines } from "./view/dialog.ts";
import { type Block, fitted, type Page } from "./view/layout.ts";

/** What is drawn below the scrollback, and takes the keys. */
export interface View {
  /** Work in progress. */
  live: Block;
  /** The editor and what surrounds it, unless a dialog has its place. */
  prompt: Block;
  /** Gets every key first, and returns whether it took it. */
  intercept(data: string): boolean;
  press(data: string): void;
}

/** The terminal: finished blocks, which scroll away into its own scrollback, and a live view below them. */
export class Screen {
  readonly tui = new TuiMainScreen(new ProcessTerminal());
  #view?: View;
  /** Keys that came before there was anything to take them. */
  readonly #earlyKeys: string[] = [];
  readonly #blocks: Block[] = [];
  readonly #dialogs: { dialog: Dialog<unknown>; answer(value?: unknown): void }[] = [];
  readonly #console = console;
  #laidOut = { width: 0, unfolded: false, blocks: 0, lines: [] as string[] };
  #unfolded = false;
  #open = false;
  #stopResetWatcher?: () => void;

  constructor() {
    // A link shows its address, so that it cannot pass for another.
    setCapabilities({ images: null, trueColor: false, hyperlinks: false });
    const root = { render: this.#render.bind(this), handleInput: this.#press.bind(this), invalidate() {} };
    this.tui.addChild(root);
    this.tui.setFocus(root);
  }

  get asking(): boolean {
    return this.#dialogs.length > 0;
  }

  get isOpen(): boolean {
    return this.#open;
  }

  setView(view: View): void {
    this.#view = view;
    for (const data of this.#earlyKeys.splice(0)) view.press(data);
    this.tui.renderNow();
  }

  open(): void {
    this.#open = true;
    // A user's module may log, and that would land in the middle of the editor.
    const write = (chunk: Buffer, _: unknown, done: () => void) => {
      this.print(note(chunk.toString().trimEnd()));
      done();
    };
    globalThis.console = new Console(new Writable({ write }));
    this.tui.start();
    this.#stopResetWatcher = resetTerminalOnKill();
  }

  /** Leaves the transcript on the screen, and the terminal as it was found. */
  close(): void {
    if (!this.#open) return;
    this.#open = false;
    globalThis.console = this.#console;
    this.#stopResetWatcher?.();
    try {
      this.tui.renderNow();
      this.tui.stop();
    } catch {
      // The terminal is gone, so there is nothing to restore.
    }
  }

  /** Closes for the last time. It first drains the terminal's replies to queries, which would reach the shell. */
  async finish(): Promise<void> {
    if (this.#open) await this.tui.terminal.drainInput(500, 60);
    this.close();
  }

  /** Lets another program have the terminal for a while. */
  async handOver<T>(use: () => Promise<T>): Promise<T> {
    this.close();
    try {
      return await use();
    } finally {
      this.open();
      this.tui.requestRender(true);
    }
  }

  /** Stops the process, as Ctrl+Z does in a shell. */
  suspend(): void {
    void this.handOver(async () => process.kill(0, "SIGTSTP"));
  }

  /** Rings the terminal's bell. */
  ring(): void {
    this.tui.terminal.write("\x07");
  }

  clear(): void {
    this.#blocks.length = 0;
    this.#laidOut = { ...this.#laidOut, blocks: 0, lines: [] };
    this.tui.requestRender(true);
  }

  print(block: Block): void {
    this.#blocks.push(block);
    this.draw();
  }

  draw(): void {
    this.tui.requestRender();
  }

  /** Returns the answer, or nothing if the dialog was cancelled. */
  ask<T>(dialog: Dialog<T>): Promise<T | undefined> {
    const { signal } = dialog.question;
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve(undefined);
      const cancel = () => entry.answer();
      const entry = {
        dialog,
        answer: (value?: T) => {
          signal?.removeEventListener("abort", cancel);
          this.#dialogs.splice(this.#dialogs.indexOf(entry), 1);
          this.draw();
          resolve(value);
        },
      };
      signal?.addEventListener("abort", cancel);
      // Dialogs are queued, so that a key meant for one never answers another.
      this.#dialogs.push(entry);
      this.draw();
    });
  }

  #press(data: string): void {
    const [first] = this.#dialogs;
    if (matchesKey(data, "ctrl+o")) this.#unfolded = !this.#unfolded;
    else if (matchesKey(data, "ctrl+l")) this.tui.requestRender(true);
    else if (this.#view?.intercept(data)) return;
    else if (!first && this.#view) this.#view.press(data);
    else if (!first) matchesKey(data, "ctrl+c") ? process.emit("SIGINT", "SIGINT") : this.#earlyKeys.push(data);
    else if (matchesKey(data, "escape") || matchesKey(data, "ctrl+c")) first.answer();
    else first.dialog.press(data, first.answer);
  }

  #render(width: number): string[] {
    const page = { width, unfolded: this.#unfolded };
    const done = this.#scrollback(page);
    // On stopping, the library writes a space where the cursor is.
    if (!this.#open) return [...done, ""];
    const [first] = this.#dialogs;
    const { live = () => [], prompt = note("Starting…") } = this.#view ?? {};
    const foot: Block = first
      ? ({ width }) => ["", ...dialogLines(first.dialog, width, this.tui.terminal.rows)]
      : prompt;
    return done.concat(fitted(live, page), fitted(foot, page));
  }

  /** Layout is cached until the page changes, so a keystroke does no work on earlier blocks. */
  #scrollback(page: Page): string[] {
    if (this.#laidOut.width !== page.width || this.#laidOut.unfolded !== page.unfolded) {
      this.#laidOut = { ...page, blocks: 0, lines: [] };
    }
    const { lines, blocks } = this.#laidOut;
    for (const block of this.#blocks.slice(blocks)) for (const line of fitted(block, page)) lines.push(line);
    this.#laidOut.blocks = this.#blocks.length;
    return [...lines];
  }
}
