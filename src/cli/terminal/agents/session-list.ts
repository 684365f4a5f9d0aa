import type { SessionSummary } from "../../../host/overview.ts";
import { byUrgency } from "../../overview.ts";

/** Rows keep their places for this long after a key. */
const FREEZE_MS = 2000;

/** The list's order and selection. The selection follows a session, not a row, so a key never hits the wrong one. */
export class SessionList {
  /** The selected session. If it leaves the list, nothing is selected. */
  name?: string;
  #sessions = new Map<string, SessionSummary>();
  #order: string[] = [];
  #search = "";
  #frozenUntil = 0;

  get all(): SessionSummary[] {
    return [...this.#sessions.values()];
  }

  get rows(): SessionSummary[] {
    return this.#order.flatMap((name) => this.#sessions.get(name) ?? []);
  }

  get selected(): SessionSummary | undefined {
    return this.#order.includes(this.name ?? "") ? this.#sessions.get(this.name ?? "") : undefined;
  }

  get search(): string {
    return this.#search;
  }

  get isFrozen(): boolean {
    return Date.now() < this.#frozenUntil;
  }

  filter(search: string): void {
    this.#search = search;
    this.#order = [];
    this.select(undefined);
  }

  /** The rows may move at once, since the user has asked for this. */
  select(name: string | undefined): void {
    this.name = name;
    this.#frozenUntil = 0;
    this.sort();
  }

  freeze(): void {
    this.#frozenUntil = Date.now() + FREEZE_MS;
  }

  update(sessions: SessionSummary[]): void {
    this.#sessions = new Map(sessions.map((summary) => [summary.session, summary]));
    this.sort();
  }

  /** While the order is frozen, a new session goes last. */
  sort(): void {
    const query = this.#search.toLowerCase();
    const matches = ({ session, title = "" }: SessionSummary) => `${session}\n${title}`.toLowerCase().includes(query);
    const sorted = this.all.filter(matches).sort(byUrgency);
    const kept = this.isFrozen ? this.#order.filter((name) => this.#sessions.has(name)) : [];
    this.#order = [...new Set([...kept, ...sorted.map(({ session }) => session)])];
    this.name ??= this.#order[0];
  }

  /** Returns whether that reached the last row. */
  move(by: number): boolean {
    const last = this.#order.length - 1;
    const from = this.#order.indexOf(this.name ?? "");
    const to = from < 0 ? 0 : Math.max(0, Math.min(last, from + by));
    this.name = this.#order[to];
    return to === last;
  }
}
