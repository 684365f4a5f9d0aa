import { matchesKey, parseKey } from "@earendil-works/pi-tui";
import { needsPerson } from "../../../transcript/asking.ts";
import { problemOf } from "../../exit.ts";
import { excerpt } from "../../output.ts";
import { displayStateOf } from "../../overview.ts";
import type { TerminalApp } from "../chat.ts";
import type { View } from "../screen.ts";
import { errorBlock, note } from "../view/blocks.ts";
import { field } from "../view/dialog.ts";
import { type Block, clip, type Page, paragraph } from "../view/layout.ts";
import { bold, cyan, dim, yellow } from "../view/theme.ts";
import { answer, attach, chooseFolder, resume, startTask, stop } from "./actions.ts";
import { Alerts } from "./alerts.ts";
import { Peek } from "./peek.ts";
import { rowHeight, rowLines, treeLines } from "./rows.ts";
import { SessionList } from "./session-list.ts";

/** How many more sessions are fetched, each time that the end of the list is reached. */
const PAGE = 50;
const TICK_MS = 1000;
const MINUTE_MS = 60_000;

/** The live list of sessions, and what each key does there. */
export class SessionListView implements View {
  /** Shown until the next key. */
  message?: Block;
  readonly #app: TerminalApp;
  readonly #list = new SessionList();
  readonly #alerts: Alerts;
  readonly #closed = new AbortController();
  #following?: AbortController;
  #limit = PAGE;
  /** Whether there are older sessions than those fetched. It is not known at first. */
  #more?: boolean;
  #peek?: Peek;
  /** The first row on the screen, and how many fit. */
  #top = 0;
  #visibleRows = 1;
  /** One action at a time, so that keys pressed meanwhile start no others. */
  #action?: Promise<unknown>;
  #asking?: { name: string; id?: string; withdraw?: AbortController };

  constructor(app: TerminalApp) {
    this.#app = app;
    this.#alerts = new Alerts(app.screen);
    this.#follow();
    let drawnAt = 0;
    setInterval(() => {
      const now = Date.now();
      const wasStill = this.#list.isFrozen;
      const countsSeconds = this.#list.all.some(({ activeAt }) => now - activeAt < MINUTE_MS + TICK_MS);
      if (!wasStill && !countsSeconds && now - drawnAt < MINUTE_MS / 2) return;
      // Rows are reordered on the first tick after the freeze ends.
      drawnAt = wasStill ? 0 : now;
      this.#list.sort();
      app.screen.draw();
    }, TICK_MS).unref();
  }

  get running(): number {
    return this.#list.all.filter(({ state }) => state === "running").length;
  }

  /** Waits for an attached interface to end. */
  async close(): Promise<void> {
    this.#closed.abort();
    this.#following?.abort();
    this.#peek?.close();
    if (this.#alerts.attached) await this.#action;
  }

  /** A question has the screen to itself, under the session that it is about. */
  readonly live: Block = ({ width }) => {
    const about = this.#app.screen.asking && this.#list.all.find(({ session }) => session === this.#asking?.name);
    return [this.#heading(width), ...(about ? ["", ...rowLines(about, width, true)] : [])];
  };

  readonly prompt: Block = (page) => {
    const foot = [...(this.message?.(page) ?? []), "", ...paragraph(this.#keys(), page.width, "  ", dim)];
    const height = Math.max(rowHeight(page.width), this.#app.screen.tui.terminal.rows - foot.length - 2);
    const list = this.#listLines(page, this.#peek ? Math.floor(height / 3) : height);
    const room = height - list.length - 1;
    const peek = this.#peek && room > 0 ? [dim("─".repeat(page.width)), ...this.#peek.lines(page, room)] : [];
    return ["", ...list, ...peek, ...foot];
  };

  intercept(data: string): boolean {
    this.#list.freeze();
    if (parseKey(data) !== "ctrl+z") return false;
    this.#app.screen.suspend();
    return true;
  }

  press(data: string): void {
    // `parseKey` does not recognise tmux's sequences for Home and End.
    const key = (["home", "end"] as const).find((name) => matchesKey(data, name)) ?? parseKey(data) ?? "";
    const app = this.#app;
    const far = Number.POSITIVE_INFINITY;
    const step = {
      up: -1,
      k: -1,
      down: 1,
      j: 1,
      pageUp: -this.#visibleRows,
      pageDown: this.#visibleRows,
      home: -far,
      end: far,
    }[key];
    if (["q", "ctrl+c", "ctrl+d"].includes(key)) return app.leave();
    if (this.#action) return;
    this.message = undefined;
    if (step) this.#move(step);
    else if (key === "space") this.#showPeek(!this.#peek);
    else if (key === "escape") this.#peek ? this.#showPeek(false) : this.#list.search && this.#filter("");
    else {
      const action = this.#actionOf(key);
      this.#action = action?.()
        .catch((error) => (this.message = errorBlock(problemOf(error).message)))
        .finally(() => {
          this.#action = this.#asking = this.#alerts.attached = undefined;
          this.#follow();
        });
    }
    app.screen.draw();
  }

  #actionOf(key: string): (() => Promise<unknown>) | undefined {
    const app = this.#app;
    const { selected, all } = this.#list;
    const here = app.flags.cwd ?? process.cwd();
    const start = async (folder?: string) => {
      const name = folder && (await startTask(app, folder));
      if (!name) return;
      this.#list.filter("");
      this.#list.select(name);
    };
    if (key === "n") return () => start(here);
    if (key === "f")
      return async () => start(await chooseFolder(app, [here, ...all.flatMap(({ workspace }) => workspace ?? [])]));
    if (key === "/")
      return async () => this.#filter((await app.screen.ask(field({ title: "Search names and tasks" }))) ?? "");
    if (!selected) return undefined;
    const { session: name, state } = selected;
    const waiting = selected.waiting.find(needsPerson);
    if (key === "enter")
      return () => {
        this.#alerts.attached = name;
        return attach(app, name, this.#closed.signal);
      };
    if (key === "a" && waiting)
      return () => {
        const withdraw = new AbortController();
        this.#asking = { name, id: waiting.id, withdraw };
        return answer(app, name, waiting, withdraw.signal);
      };
    if (key === "r" && state === "suspended") return () => resume(app, name);
    if (key === "x" && state !== "idle")
      return () => {
        this.#asking = { name };
        return stop(app, name);
      };
  }

  #move(by: number): void {
    if (this.#list.move(by) && this.#more) {
      this.#limit += PAGE;
      this.#more = false;
      this.#follow();
    }
    this.#showPeek(this.#peek !== undefined);
  }

  #filter(search: string): void {
    this.#list.filter(search);
    this.#limit = PAGE;
    this.#follow();
  }

  #showPeek(wanted: boolean): void {
    const { host, screen } = this.#app;
    const name = wanted ? this.#list.selected?.session : undefined;
    if (name === this.#peek?.name) return;
    this.#peek?.close();
    this.#peek = name === undefined ? undefined : new Peek(host.session(name), () => screen.draw());
  }

  /** Subscribes to the list. Subscribing again also shows at once what an action has changed. */
  #follow(): void {
    const { host, screen } = this.#app;
    this.#following?.abort();
    if (this.#closed.signal.aborted) return;
    this.#following = new AbortController();
    const { signal } = this.#following;
    const follow = async () => {
      for await (const { sessions, more } of host.overview({
        limit: this.#limit,
        search: this.#list.search,
        signal,
      })) {
        if (signal.aborted) return;
        this.#more = more;
        this.#list.update(sessions);
        this.#alerts.review(sessions);
        this.#showPeek(this.#peek !== undefined);
        const { name, id, withdraw } = this.#asking ?? {};
        if (!sessions.find(({ session }) => session === name)?.waiting.some((wait) => wait.id === id))
          withdraw?.abort();
        screen.draw();
      }
    };
    follow().catch((error) => {
      if (signal.aborted) return;
      this.message = errorBlock(problemOf(error).message);
      screen.draw();
      setTimeout(() => signal.aborted || this.#follow(), 5 * TICK_MS).unref();
    });
  }

  #heading(width: number): string {
    const { all, rows, search, selected } = this.#list;
    const waitingCount = all.filter((summary) => ["needs you", "stuck"].includes(displayStateOf(summary))).length;
    const facts = [
      waitingCount && yellow(`${waitingCount} ${waitingCount === 1 ? "needs" : "need"} you`),
      this.running && `${this.running} running`,
      search && `"${excerpt(search)}"`,
      selected && dim(`${rows.indexOf(selected) + 1} of ${rows.length}${this.#more ? "+" : ""}`),
    ];
    return clip(`${cyan("◆")} ${bold("Agents")}  ${facts.filter(Boolean).join(dim(" · "))}`, width);
  }

  #listLines(page: Page, height: number): readonly string[] {
    const { rows, selected, search } = this.#list;
    if (rows.length === 0)
      return note(this.#more === undefined ? "Loading…" : search ? "No match." : "No sessions yet.")(page).slice(1);
    const tree = selected ? treeLines(selected, page.width).slice(0, Math.floor(height / 2)) : [];
    this.#visibleRows = Math.max(1, Math.floor((height - tree.length) / rowHeight(page.width)));
    const at = selected ? rows.indexOf(selected) : this.#top;
    this.#top = Math.max(0, at - this.#visibleRows + 1, Math.min(this.#top, at, rows.length - this.#visibleRows));
    return rows
      .slice(this.#top, this.#top + this.#visibleRows)
      .flatMap((row) => [...rowLines(row, page.width, row === selected), ...(row === selected ? tree : [])]);
  }

  /** The keys that apply now. No-break spaces keep each on one line with its meaning. */
  #keys(): string {
    const { selected, search } = this.#list;
    const keys = [
      selected?.waiting.some(needsPerson) && "a answer",
      selected?.state === "suspended" && "r resume",
      selected && (this.#peek ? "space hide" : "space peek"),
      selected && "enter attach",
      selected && selected.state !== "idle" && "x stop",
      ...["n new task", "f in folder", search ? "esc show all" : "/ search", "q quit"],
    ];
    return keys.flatMap((key) => (key ? key.replaceAll(" ", "\u00a0") : [])).join(" · ");
  }
}
