import { Terminal } from "../../support/terminal.ts";
import { test as base } from "../fixtures.ts";

type Size = { columns?: number; rows?: number };

interface Fixtures {
  /** The command, in a terminal of its own. */
  perdure(args?: string[], size?: Size): Promise<Terminal>;
  /** The same, against the server. */
  chat(args?: string[], size?: Size): Promise<Terminal>;
}

export const test = base.extend<Fixtures>({
  async perdure({ world }, use) {
    const terminals: Terminal[] = [];
    await use((args = [], size) => {
      const terminal = new Terminal(world);
      terminals.push(terminal);
      return terminal.start(args, size);
    });
    await Promise.all(terminals.map((terminal) => terminal.dispose()));
  },
  chat: ({ perdure, server }, use) =>
    use((args = [], size) => perdure(["--model", "compatible/mock", "--base-url", server.url, ...args], size)),
});

/** The status line, which is there once the editor takes keys. */
export const READY = /context \d/;

/** A command that prints a word, and then waits until the workspace has the file `go`. */
export const WAITING = "echo wait$((1+1)); until [ -e go ]; do sleep 0.05; done; echo went >> marks";
