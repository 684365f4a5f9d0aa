import { parseKey } from "@earendil-works/pi-tui";
import { headline } from "../next-commands.ts";
import type { Chat } from "./chat.ts";
import { withTabs } from "./composer.ts";
import { QUESTIONS } from "./questions.ts";
import type { View } from "./screen.ts";
import { goBack } from "./slash/changes.ts";
import { type Block, paragraph, safe } from "./view/layout.ts";
import { statusLines } from "./view/status-line.ts";
import { cyan, dim, magenta, yellow } from "./view/theme.ts";

const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const FRAME_MS = 100;
/** How long a key that must be pressed twice waits for the second time. */
const TWICE_MS = 2000;

/** The editor, the lines around it, and what each key does. */
export class Controls implements View {
  readonly #chat: Chat;
  #armed?: { key: string; hint: string; timer: NodeJS.Timeout };

  constructor(chat: Chat) {
    this.#chat = chat;
    chat.composer.onSubmit = (text) => this.#submit(text);
    setInterval(() => chat.connection.running && !chat.screen.asking && chat.screen.draw(), FRAME_MS).unref();
  }

  readonly live: Block = (page) => this.#chat.connection.conversation.live(page);

  readonly prompt: Block = ({ width }) => {
    const { composer, connection, opened, window, windowIsGuess } = this.#chat;
    const { planning, status } = connection;
    composer.borderColor = composer.getText().startsWith("!") ? yellow : planning ? magenta : dim;
    const facts = {
      ...status,
      model: opened?.model ?? status?.model,
      sandbox: opened?.sandbox,
      effort: opened?.effort,
      planning,
      acceptsEdits: connection.acceptsEdits,
      window,
      windowIsGuess,
    };
    return [
      "",
      ...this.#activity(width),
      ...composer.render(width),
      ...(composer.isShowingAutocomplete() ? [] : statusLines(facts, width)),
    ];
  };

  intercept(data: string): boolean {
    const { screen, questions, app } = this.#chat;
    const key = parseKey(data);
    if (key !== this.#armed?.key) this.#disarm();
    if (key === "ctrl+z") screen.suspend();
    // The question is in the log, so it will be there when the session is next opened.
    else if (questions.asking && screen.asking && (key === "ctrl+c" || key === "ctrl+d")) app.leave();
    else return false;
    return true;
  }

  press(data: string): void {
    const { composer, questions } = this.#chat;
    const action = this.#actionOf(parseKey(data));
    if (action) return this.#chat.runAction(action);
    composer.handleInput(data);
    questions.typedAt = composer.isEmpty ? 0 : Date.now();
  }

  #actionOf(key: string | undefined): (() => unknown) | undefined {
    const chat = this.#chat;
    const { composer, connection } = chat;
    const unfinished = connection.running || (connection.status?.state ?? "idle") !== "idle";
    switch (key) {
      case "escape":
        if (composer.isShowingAutocomplete()) return undefined;
        if (unfinished) return () => connection.interrupt();
        return () => this.#isSecondPress(key, "Esc again to go back to an earlier message") && goBack(chat);
      case "ctrl+alt+[":
        // Two Escapes that arrive together.
        return () => (unfinished ? connection.interrupt() : goBack(chat));
      case "ctrl+c":
        if (!composer.isEmpty) return () => composer.fill("");
        return () =>
          this.#isSecondPress(key, "Ctrl+C again to quit")
            ? chat.app.leave()
            : connection.running && connection.interrupt();
      case "ctrl+d":
        return composer.isEmpty ? () => chat.app.leave() : undefined;
      case "alt+enter":
        return () => {
          const text = composer.getExpandedText().trim();
          composer.fill("");
          this.#submit(text, true);
        };
      case "ctrl+b":
        // With no running command, Ctrl+B is the editor's key for moving back one character.
        if (!connection.conversation.runningTools.length) return undefined;
        return () => connection.write((session) => session.remember("background", Date.now()));
      case "ctrl+r":
        return () => composer.searchHistory();
      case "ctrl+g":
        return () => composer.openInEditor();
      case "ctrl+v":
        return () => composer.pasteImage();
      case "shift+tab":
        return () => connection.plan(!connection.planning);
    }
  }

  #submit(typed: string, queue = false): void {
    const text = withTabs(typed);
    const { composer, connection, questions } = this.#chat;
    questions.typedAt = 0;
    if (!text) {
      if (connection.status?.state === "suspended" && !connection.running) connection.retry();
      return questions.reopen();
    }
    composer.saveToHistory(text);
    this.#chat.runAction(() =>
      this.#chat.submit(text, { queue }).catch((error) => {
        if (composer.isEmpty && !text.startsWith("/")) composer.fill(text);
        throw error;
      }),
    );
  }

  #isSecondPress(key: string, hint: string): boolean {
    const again = this.#armed?.key === key;
    this.#disarm();
    if (!again) this.#armed = { key, hint, timer: setTimeout(() => this.#disarm(), TWICE_MS) };
    return again;
  }

  #disarm(): void {
    clearTimeout(this.#armed?.timer);
    if (this.#armed) this.#chat.screen.draw();
    this.#armed = undefined;
  }

  /** What the session is doing, or needs. */
  #activity(width: number): string[] {
    const { status, running, conversation } = this.#chat.connection;
    if (this.#armed) return paragraph(this.#armed.hint, width, "  ", dim);
    if (running) {
      const seconds = Math.max(0, Math.floor((Date.now() - (conversation.since ?? Date.now())) / 1000));
      const time = seconds < 60 ? `${seconds}s` : `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
      const spinner = cyan(`${SPINNER[Math.floor(Date.now() / FRAME_MS) % SPINNER.length]} `);
      const more =
        seconds >= 2 && conversation.runningTools.includes("bash") ? " · ctrl+b to run in the background" : "";
      return paragraph(`${conversation.activity} ${dim(`${time} · esc to interrupt${more}`)}`, width, spinner);
    }
    if (!status) return paragraph("/ commands · @ files · ! shell · /help for keys", width, "  ", dim);
    if (status.state === "suspended")
      return paragraph("Work is left. Enter resumes it, and Esc drops it.", width, "  ", yellow);
    return status.waiting.flatMap((waiting) => {
      const advice = QUESTIONS[waiting.kind] && this.#chat.composer.isEmpty ? ". Enter to answer." : "";
      return paragraph(safe(headline(waiting)) + advice, width, "  ", yellow);
    });
  }
}
