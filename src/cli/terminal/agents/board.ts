import { matchesKey, parseKey } from "@earendil-works/pi-tui";
import { needsPerson } from "../../../transcript/asking.ts";
import { problemOf } from "../../exit.ts";
import { excerpt } from "../../output.ts";
import { standingOf } from "../../overview.ts";
import type { Place } from "../chat.ts";
import type { Stage } from "../screen.ts";
import { fault, note } from "../view/blocks.ts";
import { field } from "../view/dialog.ts";
import { type Block, clip, type Page, paragraph } from "../view/layout.ts";
import { bold, cyan, dim, yellow } from "../view/theme.ts";
import { answer, attach, carryOn, chooseFolder, startTask, stop } from "./actions.ts";
import { Alerts } from "./alerts.ts";
import { Peek } from "./peek.ts";
import { Roster } from "./roster.ts";
import { rowHeight, rowLines, treeLines } from "./rows.ts";

/** How many more sessions are fetched, each time that the end of the list is reached. */
const PAGE = 50;
const TICK_MS = 1000;
const MINUTE_MS = 60_000;

/** The live list of sessions, and what each key does there. */
export class Board implements Stage {
  /** Shown until the next key. */
  remark?: Block;
  readonly #place: Place;
  readonly #roster = new Roster();
  readonly #alerts: Alerts;
  readonly #closed = new AbortController();
  #following?: AbortController;
  #limit = PAGE;
  /** Whether there are older sessions than those fetched. It is not known at first. */
  #more?: boolean;
  #peek?: Peek;
  /** The first row on the screen, and how many fit. */
  #top = 0;
  #fit = 1;
  /** One action at a time, so that keys pressed meanwhile start no others. */
  #action?: Promise<unknown>;
  #asking?: { name: string; id?: string; withdraw?: AbortController };

  constructor(place: Place) {
    this.#place = place;
    this.#alerts = new Alerts(place.screen);
    this.#follow();
    let drawnAt = 0;
    setInterval(() => {
      const now = Date.now();
      const wasStill = this.#roster.isStill;
      const countsSeconds = this.#roster.all.some(({ activeAt }) => now - activeAt < MINUTE_MS + TICK_MS);
      if (!wasStill && !countsSeconds && now - drawnAt < MINUTE_MS / 2) return;
      // The tick after the rows have kept still is the one that moves them.
      drawnAt = wasStill ? 0 : now;
      this.#roster.arrange();
      place.screen.draw();
    }, TICK_MS).unref();
  }

  /** How many sessions are running. */
  get running(): number {
    return this.#roster.all.filter(({ state }) => state === "running").length;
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
    const about = this.#place.screen.asking && this.#roster.all.find(({ session }) => session === this.#asking?.name);
    return [this.#heading(width), ...(about ? ["", ...rowLines(about, width, true)] : [])];
  };

  readonly prompt: Block = (page) => {
    const foot = [...(this.remark?.(page) ?? []), "", ...paragraph(this.#keys(), page.width, "  ", dim)];
    const height = Math.max(rowHeight(page.width), this.#place.screen.tui.terminal.rows - foot.length - 2);
    const list = this.#list(page, this.#peek ? Math.floor(height / 3) : height);
    const room = height - list.length - 1;
    const peek = this.#peek && room > 0 ? [dim("─".repeat(page.width)), ...this.#peek.lines(page, room)] : [];
    return ["", ...list, ...peek, ...foot];
  };

  intercept(data: string): boolean {
    this.#roster.keepStill();
    if (parseKey(data) !== "ctrl+z") return false;
    this.#place.screen.suspend();
    return true;
  }

  press(data: string): void {
    // Only `matchesKey` knows the form that tmux gives these two.
    const key = (["home", "end"] as const).find((name) => matchesKey(data, name)) ?? parseKey(data) ?? "";
    const place = this.#place;
    const roster = this.#roster;
    const far = Number.POSITIVE_INFINITY;
    const step = { up: -1, k: -1, down: 1, j: 1, pageUp: -this.#fit, pageDown: this.#fit, home: -far, end: far }[key];
    if (["q", "ctrl+c", "ctrl+d"].includes(key)) return place.leave();
    if (this.#action) return;
    this.remark = undefined;
    if (step) this.#move(step);
    else if (key === "space") this.#showPeek(!this.#peek);
    else if (key === "escape") this.#peek ? this.#showPeek(false) : roster.search && this.#narrow("");
    else {
      const action = this.#actionOf(key);
      this.#action = action?.()
        .catch((error) => (this.remark = fault(problemOf(error).message)))
        .finally(() => {
          this.#action = this.#asking = this.#alerts.attached = undefined;
          this.#follow();
        });
    }
    place.screen.draw();
  }

  #actionOf(key: string): (() => Promise<unknown>) | undefined {
    const place = this.#place;
    const { selected, all } = this.#roster;
    const here = place.flags.cwd ?? process.cwd();
    const start = async (folder?: string) => {
      const name = folder && (await startTask(place, folder));
      if (!name) return;
      this.#roster.narrow("");
      this.#roster.select(name);
    };
    if (key === "n") return () => start(here);
    if (key === "f")
      return async () => start(await chooseFolder(place, [here, ...all.flatMap(({ workspace }) => workspace ?? [])]));
    if (key === "/")
      return async () => this.#narrow((await place.screen.ask(field({ title: "Search names and tasks" }))) ?? "");
    if (!selected) return undefined;
    const { session: name, state } = selected;
    const waiting = selected.waiting.find(needsPerson);
    if (key === "enter")
      return () => {
        this.#alerts.attached = name;
        return attach(place, name, this.#closed.signal);
      };
    if (key === "a" && waiting)
      return () => {
        const withdraw = new AbortController();
        this.#asking = { name, id: waiting.id, withdraw };
        return answer(place, name, waiting, withdraw.signal);
      };
    if (key === "r" && state === "suspended") return () => carryOn(place, name);
    if (key === "x" && state !== "idle")
      return () => {
        this.#asking = { name };
        return stop(place, name);
      };
  }

  #move(by: number): void {
    if (this.#roster.move(by) && this.#more) {
      this.#limit += PAGE;
      this.#more = false;
      this.#follow();
    }
    this.#showPeek(this.#peek !== undefined);
  }

  #narrow(search: string): void {
    this.#roster.narrow(search);
    this.#limit = PAGE;
    this.#follow();
  }

  #showPeek(wanted: boolean): void {
    const { host, screen } = this.#place;
    const name = wanted ? this.#roster.selected?.session : undefined;
    if (name === this.#peek?.name) return;
    this.#peek?.close();
    this.#peek = name === undefined ? undefined : new Peek(host.session(name), () => screen.draw());
  }

  /** Starting again also shows at once what an action has changed. */
  #follow(): void {
    const { host, screen } = this.#place;
    this.#following?.abort();
    if (this.#closed.signal.aborted) return;
    this.#following = new AbortController();
    const { signal } = this.#following;
    const follow = async () => {
      for await (const { sessions, more } of host.overview({
        limit: this.#limit,
        search: this.#roster.search,
        signal,
      })) {
        if (signal.aborted) return;
        this.#more = more;
        this.#roster.update(sessions);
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
      this.remark = fault(problemOf(error).message);
      screen.draw();
      setTimeout(() => signal.aborted || this.#follow(), 5 * TICK_MS).unref();
    });
  }

  #heading(width: number): string {
    const { all, rows, search, selected } = this.#roster;
    const needy = all.filter((summary) => ["needs you", "stuck"].includes(standingOf(summary))).length;
    const facts = [
      needy && yellow(`${needy} ${needy === 1 ? "needs" : "need"} you`),
      this.running && `${this.running} running`,
      search && `"${excerpt(search)}"`,
      selected && dim(`${rows.indexOf(selected) + 1} of ${rows.length}${this.#more ? "+" : ""}`),
    ];
    return clip(`${cyan("◆")} ${bold("Agents")}  ${facts.filter(Boolean).join(dim(" · "))}`, width);
  }

  #list(page: Page, height: number): readonly string[] {
    const { rows, selected, search } = this.#roster;
    if (rows.length === 0)
      return note(this.#more === undefined ? "Loading…" : search ? "No match." : "No sessions yet.")(page).slice(1);
    const tree = selected ? treeLines(selected, page.width).slice(0, Math.floor(height / 2)) : [];
    this.#fit = Math.max(1, Math.floor((height - tree.length) / rowHeight(page.width)));
    const at = selected ? rows.indexOf(selected) : this.#top;
    this.#top = Math.max(0, at - this.#fit + 1, Math.min(this.#top, at, rows.length - this.#fit));
    return rows
      .slice(this.#top, this.#top + this.#fit)
      .flatMap((row) => [...rowLines(row, page.width, row === selected), ...(row === selected ? tree : [])]);
  }

  /** Those that do something now. Each stays on one line with its meaning. */
  #keys(): string {
    const { selected, search } = this.#roster;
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
