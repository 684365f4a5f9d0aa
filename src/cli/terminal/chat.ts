import { resolve } from "node:path";
import { PerdureError } from "../../core/errors.ts";
import { withoutCredentials } from "../../host/credentials.ts";
import type { Launch } from "../../host/launch.ts";
import type { Opened } from "../../host/local-host.ts";
import { providerOf } from "../../host/models.ts";
import type { Client } from "../client.ts";
import { problemOf } from "../exit.ts";
import type { LaunchFlags } from "../flags.ts";
import { abbreviateHome } from "../format.ts";
import { readImages, withImages } from "../prompt.ts";
import { attachmentsIn, parseCommand } from "../prompt-expansion.ts";
import { completions } from "./completions.ts";
import { Composer, imagesIn } from "./composer.ts";
import { QuestionQueue } from "./question-queue.ts";
import type { Screen } from "./screen.ts";
import { SessionConnection } from "./session-connection.ts";
import { runInShell } from "./shell.ts";
import { commandsOf, runCommand } from "./slash/index.ts";
import { banner, errorBlock, note, warning } from "./view/blocks.ts";

export interface TerminalApp extends Client {
  /** The store's location. */
  store: string;
  screen: Screen;
  flags: LaunchFlags;
  leave(): void;
}

/** The user's conversation, which can switch between sessions. Keys and commands act on this. */
export class Chat {
  readonly app: TerminalApp;
  readonly screen: Screen;
  readonly composer: Composer;
  readonly questions = new QuestionQueue(this);
  /** Both are set by the first `open`. `opened` is absent for a session that only another program can run. */
  connection!: SessionConnection;
  opened?: Opened;
  /** The model's context window, once it is known. */
  window?: number;
  windowIsGuess?: boolean;
  /** What a session that is not stored yet will be created with. */
  #flags: LaunchFlags = {};

  constructor(app: TerminalApp) {
    this.app = app;
    this.screen = app.screen;
    this.composer = new Composer(app.screen);
  }

  /** The session's flags, for another to take over. It remembers its URL without credentials, so those are put back. */
  get launch(): Launch {
    const launch: Launch = this.opened?.launch ?? {};
    const { baseUrl } = this.app.flags;
    return baseUrl && withoutCredentials(baseUrl) === launch.baseUrl ? { ...launch, baseUrl } : launch;
  }

  get workspace(): string {
    return this.opened?.launch.cwd ?? this.connection.status?.workspace ?? process.cwd();
  }

  /** Moves to a session, new or old. Nothing is stored until it is sent something. */
  async open(name: string, flags: LaunchFlags = {}): Promise<void> {
    const { host } = this.app;
    const opened = await host.open(name, flags).catch((error) => {
      const { code, message } = problemOf(error);
      if (code !== "no-agent" && code !== "subagent") throw error;
      this.screen.print(warning(`${message} Here you can follow, steer and answer it.`));
      return undefined;
    });
    this.connection?.close();
    this.#use(opened, flags);
    const create = () => host.open(name, this.#flags, { create: true });
    this.connection = new SessionConnection(host.session(name), this.screen, () => this.#changed(), create);
    const workspace = opened && abbreviateHome(opened.launch.cwd);
    this.screen.print(banner("Perdure", [this.connection.session.name, workspace].filter(Boolean).join(" · ")));
    if (opened?.reason)
      this.screen.print(note(`Using ${opened.model}, since ${opened.reason}. To change that: /model`));
    for (const text of opened?.warnings ?? []) this.screen.print(warning(text));
    await this.connection.open();
    this.#changed();
    this.runAction(async () =>
      this.composer.setAutocompleteProvider(completions(await commandsOf(this), this.workspace)),
    );
  }

  /** Rebuilds the session's agent with other flags, from its next turn on. */
  async relaunch(flags: Launch): Promise<void> {
    const { session, status } = this.connection;
    const model = this.opened?.model;
    // One provider's key must not go to the server that was given for another.
    const isOtherProvider = flags.model && model && providerOf(flags.model) !== providerOf(model);
    const given = status ? flags : { ...this.#flags, ...(isOtherProvider && { baseUrl: undefined }), ...flags };
    this.#use(await this.app.host.open(session.name, given), given);
    this.#changed();
  }

  /** Acts on what was typed: a `/command`, a `!command` for the shell, or a message. */
  async submit(text: string, { queue = false, images = [] as string[] } = {}): Promise<void> {
    const call = parseCommand(text);
    if (call) return runCommand(this, call.name, call.args);
    if (/^!\s*\S/.test(text)) return runInShell(this, text.slice(1).trim());
    if (this.opened?.isWorkflow) {
      throw new PerdureError(
        "invalid-message",
        "This session is a workflow, which takes no messages. Start it with: perdure run",
      );
    }
    await this.sendMessage(text, { queue, images });
  }

  /** Sends a message. Only the `typed` part of it can attach files. */
  async sendMessage(text: string, { typed = text, queue = false, images = [] as string[] } = {}): Promise<void> {
    const { connection, launch, workspace } = this;
    // A steering message attaches nothing, since a `read` call would wait for the turn to end.
    const steers = !queue && connection.inTurn;
    const reads = this.opened && !launch.agent && !steers ? attachmentsIn(typed, workspace) : [];
    const isRead = (image: string) => reads.some(({ path }) => resolve(workspace, path) === image);
    const named = await readImages([...images, ...imagesIn(typed).filter((image) => !isRead(image))]);
    const message = withImages(text, [...named, ...this.composer.pastedIn(typed)]);
    await connection.write(async (session) => {
      for (const read of reads) await session.order("read", read);
      await session.send(message, { queue: queue || reads.length > 0 });
    });
  }

  /** Runs an action in the background, and shows any error. */
  runAction(action: () => unknown): void {
    const run = async () => action();
    run()
      .catch((error) => this.screen.print(errorBlock(problemOf(error).message)))
      .finally(() => this.screen.draw());
  }

  #use(opened: Opened | undefined, flags: LaunchFlags): void {
    this.opened = opened;
    this.#flags = flags;
    this.window = undefined;
  }

  #changed(): void {
    this.screen.draw();
    this.questions.review();
    const { model } = this.opened ?? {};
    if (this.window !== undefined || !model || !this.connection.status?.contextTokens) return;
    this.window = 0;
    // A module's own model is known only to the module.
    const found = this.app.host.windowOf({ ...this.launch, model }).catch(() => ({}));
    this.runAction(async () => Object.assign(this, await found));
  }
}
