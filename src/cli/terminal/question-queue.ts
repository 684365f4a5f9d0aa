import type { Chat } from "./chat.ts";
import { askAboutPlan } from "./plan.ts";
import { QUESTIONS } from "./questions.ts";

/** A question waits for a pause in typing, so that a key meant for the editor cannot answer it. */
const PAUSE_MS = 1000;

/** Shows a session's open questions to the user, one at a time. */
export class QuestionQueue {
  /** When the user last typed into an unsent message. */
  typedAt = 0;
  readonly #chat: Chat;
  readonly #postponed = new Set<string>();
  #open?: { key: string; withdraw: AbortController };
  #timer?: NodeJS.Timeout;

  constructor(chat: Chat) {
    this.#chat = chat;
  }

  /** Whether a question of the session's is on the screen. */
  get asking(): boolean {
    return this.#open !== undefined;
  }

  /** Shows postponed questions again. */
  reopen(): void {
    this.#postponed.clear();
    this.review();
  }

  /** Shows or withdraws a question, to match what the session is waiting for. */
  review(): void {
    const { connection, screen } = this.#chat;
    const { session } = connection;
    const { name } = session;
    const waits = (connection.status?.waiting ?? []).flatMap((waiting) => {
      const dialog = QUESTIONS[waiting.kind];
      if (!dialog) return [];
      return {
        key: `${name} ${waiting.id}`,
        ask: (signal: AbortSignal) => dialog(waiting, { screen, session, signal }),
      };
    });
    if (connection.planning && connection.proposal && !connection.running) {
      waits.push({ key: `${name} plan ${connection.proposal}`, ask: (signal) => askAboutPlan(this.#chat, signal) });
    }
    if (this.#open) {
      if (!waits.some(({ key }) => key === this.#open?.key)) this.#open.withdraw.abort();
      return;
    }
    const next = waits.find(({ key }) => !this.#postponed.has(key));
    if (!next) return;
    clearTimeout(this.#timer);
    const pause = screen.asking ? PAUSE_MS : this.typedAt + PAUSE_MS - Date.now();
    if (pause > 0) {
      this.#timer = setTimeout(() => this.review(), pause);
      return;
    }

    const { ask, key } = next;
    const withdraw = new AbortController();
    this.#open = { key, withdraw };
    // Never ask it again automatically, since the status may lag behind the answer.
    this.#postponed.add(key);
    screen.ring();
    this.#chat.runAction(async () => {
      try {
        await ask(withdraw.signal);
      } finally {
        this.#open = undefined;
        await connection.refresh();
      }
    });
  }
}
