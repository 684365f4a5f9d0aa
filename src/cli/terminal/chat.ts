import { homedir } from "node:os";
import { resolve } from "node:path";
import { PerdureError } from "../../core/errors.ts";
import type { Launch } from "../../host/launch.ts";
import type { Opened } from "../../host/local-host.ts";
import type { Client } from "../client.ts";
import { problemOf } from "../exit.ts";
import type { LaunchFlags } from "../flags.ts";
import { readImages, withImages } from "../prompt.ts";
import { attachmentsIn, parseCommand } from "../typed.ts";
import { Asker } from "./asker.ts";
import { completions } from "./completions.ts";
import { Composer, imagesIn } from "./composer.ts";
import { Link } from "./link.ts";
import type { Screen } from "./screen.ts";
import { runInShell } from "./shell.ts";
import { commandsOf, runCommand } from "./slash/index.ts";
import { banner, fault, note, warning } from "./view/blocks.ts";

export interface Place extends Client {
  /** The store's location. */
  store: string;
  screen: Screen;
  flags: LaunchFlags;
  leave(): void;
}

/** One person's conversation, which can move from session to session. Keys and commands act on this. */
export class Chat {
  readonly place: Place;
  readonly screen: Screen;
  readonly composer: Composer;
  readonly asker = new Asker(this);
  /** Both are set by the first `open`. The agent is absent for a session that only another program can run. */
  link!: Link;
  opened?: Opened;
  /** The model's window, once it is known. */
  window?: number;
  windowIsGuess?: boolean;
  /** What a session that is not stored yet will be created with. */
  #flags: LaunchFlags = {};

  constructor(place: Place) {
    this.place = place;
    this.screen = place.screen;
    this.composer = new Composer(place.screen);
  }

  get launch(): Launch {
    return this.opened?.launch ?? {};
  }

  get workspace(): string {
    return this.opened?.launch.cwd ?? this.link.status?.workspace ?? process.cwd();
  }

  /** Moves to a session, new or old. Nothing is stored until it is sent something. */
  async open(name: string, flags: LaunchFlags = {}): Promise<void> {
    const { host } = this.place;
    const built = await host.open(name, flags).catch((error) => {
      const { code, message } = problemOf(error);
      if (code !== "no-agent" && code !== "subagent") throw error;
      this.screen.print(warning(`${message} Here you can follow, steer and answer it.`));
      return undefined;
    });
    this.link?.close();
    this.#use(built, flags);
    const create = () => host.open(name, this.#flags, { create: true });
    this.link = new Link(host.session(name), this.screen, () => this.#changed(), create);
    const workspace = built?.launch.cwd.replace(`${homedir()}/`, "~/") ?? "";
    this.screen.print(banner("Perdure", [this.link.session.name, workspace].filter(Boolean).join(" · ")));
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
    const { session, status } = this.link;
    const given = status
      ? flags
      : {
          ...this.#flags,
          ...(flags.model && !sameProvider(flags.model, this.opened?.model) && { baseUrl: undefined }),
          ...flags,
        };
    this.#use(await this.place.host.open(session.name, given), given);
    this.#changed();
  }

  /** Acts on what was typed: a `/command`, a `!command` for the shell, or a message. */
  async submit(text: string, { queue = false, images = [] as string[] } = {}): Promise<void> {
    const call = parseCommand(text);
    if (call) return runCommand(this, call.name, call.words);
    if (/^!\s*\S/.test(text)) return runInShell(this, text.slice(1).trim());
    if (this.opened?.isWorkflow) {
      throw new PerdureError(
        "invalid-message",
        "This session is a workflow, which takes no messages. Start it with: perdure run",
      );
    }
    await this.say(text, { queue, images });
  }

  /** Sends a message. Only what the person `typed` of it attaches files. */
  async say(text: string, { typed = text, queue = false, images = [] as string[] } = {}): Promise<void> {
    const { link, launch, workspace } = this;
    // A call would wait for the end of the turn that a message is meant to steer.
    const steers = !queue && link.inTurn;
    const reads = this.opened && !launch.agent && !steers ? attachmentsIn(typed, workspace) : [];
    const isRead = (image: string) => reads.some(({ path }) => resolve(workspace, path) === image);
    const named = await readImages([...images, ...imagesIn(typed).filter((image) => !isRead(image))]);
    const message = withImages(text, [...named, ...this.composer.pastedIn(typed)]);
    await link.write(async (session) => {
      for (const read of reads) await session.order("read", read);
      await session.send(message, { queue: queue || reads.length > 0 });
    });
  }

  /** Starts something, and shows its fault if it has one. */
  attempt(action: () => unknown): void {
    const run = async () => action();
    run()
      .catch((error) => this.screen.print(fault(problemOf(error).message)))
      .finally(() => this.screen.draw());
  }

  #use(opened: Opened | undefined, flags: LaunchFlags): void {
    this.opened = opened;
    this.#flags = flags;
    this.window = undefined;
  }

  #changed(): void {
    this.screen.draw();
    this.asker.review();
    const { model } = this.opened ?? {};
    if (this.window !== undefined || !model || !this.link.status?.contextTokens) return;
    this.window = 0;
    // A module's own model is known only to the module.
    const found = this.place.host.windowOf({ ...this.launch, model }).catch(() => ({}));
    this.attempt(async () => Object.assign(this, await found));
  }
}

const sameProvider = (one: string, other = one) => one.split("/")[0] === other.split("/")[0];
