import { homedir } from "node:os";
import { PerdureError } from "../../core/errors.ts";
import { LAUNCH, type Launch, type Launched, relaunch } from "../../host/launch.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { loadSettings } from "../../settings/load.ts";
import { buildSession } from "../carry-on.ts";
import { problemOf } from "../exit.ts";
import type { LaunchFlags } from "../flags.ts";
import { withImages } from "../prompt.ts";
import { Asker } from "./asker.ts";
import { completions } from "./completions.ts";
import { Composer, imagesIn } from "./composer.ts";
import { Link } from "./link.ts";
import type { Screen } from "./screen.ts";
import { commandsOf, runCommand } from "./slash/index.ts";
import { banner, fault, note, warning } from "./view/blocks.ts";

/** How the interface ends. With `background`, another process takes the turn over. */
export type Leaving = "pause" | "background";

export interface Place {
  runtime: Runtime;
  /** The store's location. */
  store: string;
  screen: Screen;
  flags: LaunchFlags;
  leave(how: Leaving): void;
}

/** One person's conversation, which can move from session to session. Keys and commands act on this. */
export class Chat {
  readonly place: Place;
  readonly screen: Screen;
  readonly composer: Composer;
  readonly asker = new Asker(this);
  /** Both are set by the first `open`. The agent is absent for a session that only another program can run. */
  link!: Link;
  launched?: Launched;
  /** The coding agent's mode. A user's own agent has none. */
  sandbox?: string;
  /** The model's window, once it is known. */
  window?: number;
  windowIsGuess?: boolean;

  constructor(place: Place) {
    this.place = place;
    this.screen = place.screen;
    this.composer = new Composer(place.screen);
  }

  get launch(): Launch {
    return this.launched?.options.records[LAUNCH] ?? {};
  }

  get workspace(): string {
    return this.launched?.options.workspace ?? this.link.status?.workspace ?? process.cwd();
  }

  /** Moves to a session, new or old. Nothing is stored until it is sent something. */
  async open(name: string, flags: LaunchFlags = {}): Promise<void> {
    const { runtime } = this.place;
    const built = await this.#build(name, flags).catch((error) => {
      if (problemOf(error).code !== "no-agent") throw error;
      this.screen.print(warning(`${problemOf(error).message} Until then, you can follow, steer and answer it.`));
      return undefined;
    });
    this.link?.close();
    this.#use(built);
    this.link = new Link(built?.session ?? runtime.attach(name), this.screen, () => this.#changed());
    const workspace = built?.options.workspace.replace(`${homedir()}/`, "~/") ?? "";
    this.screen.print(banner("Perdure", `${this.link.session.name} · ${workspace}`));
    if (built?.reason) this.screen.print(note(`Using ${built.model}, since ${built.reason}. To change that: /model`));
    for (const text of built?.warnings ?? []) this.screen.print(warning(text));
    await this.link.open();
    this.#changed();
    this.attempt(async () =>
      this.composer.setAutocompleteProvider(completions(await commandsOf(this), this.workspace)),
    );
  }

  /** Gives the session an agent with other flags, from its next turn on. */
  async relaunch(flags: Launch): Promise<void> {
    const past = { session: this.link.session.name, agent: "", launch: this.launch };
    const { session, ...launched } = await this.#build(this.link.session.name, relaunch(past, flags));
    this.#use(launched);
    this.link.session = session;
    this.#changed();
  }

  /** Acts on what was typed: a `/command`, a `!command` for the shell, or a message. */
  async submit(text: string, { queue = false, images = [] as string[] } = {}): Promise<void> {
    const [, name, words = ""] = /^\/([\p{L}\p{N}_:-]+)(?:\s+(.*))?$/su.exec(text) ?? [];
    if (name) return runCommand(this, name, words);
    if (/^!\s*\S/.test(text)) {
      return void (await this.link.drive((session) => session.call("bash", { command: text.slice(1).trim() })));
    }
    if (this.launched?.workflow) {
      throw new PerdureError(
        "invalid-message",
        "This session is a workflow, which takes no messages. Start it with: perdure run",
      );
    }
    await this.link.send(await withImages(text, [...images, ...imagesIn(text)]), { queue });
  }

  /** Starts something, and shows its fault if it has one. */
  attempt(action: () => unknown): void {
    const run = async () => action();
    run()
      .catch((error) => this.screen.print(fault(problemOf(error).message)))
      .finally(() => this.screen.draw());
  }

  #build(name: string, flags: LaunchFlags) {
    const { runtime, store } = this.place;
    return buildSession(runtime, name, flags, { store, keepSandbox: true });
  }

  #use(launched?: Launched): void {
    this.launched = launched;
    this.window = undefined;
    const { cwd: workspace, agent, sandbox } = this.launch;
    const usual = () => loadSettings({ workspace }).settings.sandbox?.mode ?? "workspace-write";
    this.sandbox = launched && !agent ? (sandbox ?? usual()) : undefined;
  }

  #changed(): void {
    this.screen.draw();
    this.asker.review();
    const model = this.launched?.agent.model;
    if (this.window !== undefined || typeof model !== "object" || !this.link.status?.contextTokens) return;
    this.window = 0;
    // The catalogue of windows is slow to load, so the screen goes first.
    const find = async () => ({ window: await model.window(), windowIsGuess: await model.windowIsGuess?.() });
    setTimeout(() => this.attempt(async () => Object.assign(this, await find())), 50);
  }
}
