// Each shell's completions, by pressing Tab in the real shell.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { lacks } from "../support/programs.ts";
import { Terminal } from "../support/terminal.ts";
import { COMMAND, PROJECT, test } from "../support/world.ts";

const SHELLS = {
  bash: ["bash --norc", 'eval "$(perdure completions bash)"'],
  zsh: ["zsh -f", 'autoload -U compinit; compinit -uD; eval "$(perdure completions zsh)"'],
  fish: ["fish --no-config", "set fish_autosuggestion_enabled 0; perdure completions fish | source"],
};

/** What is typed, and the line that Tab makes of it. */
const LINES = {
  "perdure resume --store=kept.db ": "perdure resume --store=kept.db 日本語",
  "perdure run --sandbox=wo": "perdure run --sandbox=workspace-write",
  "perdure mcp logo": "perdure mcp logout",
  "perdure import no": "perdure import notes.jsonl",
};

for (const [name, [shell = "", setUp]] of Object.entries(SHELLS)) {
  test.skipIf(lacks(name, "tmux"))(`${name} completes sessions, choices, commands and files`, async ({ world }) => {
    const kept = join(PROJECT, "test/release/fixtures/format-1.jsonl");
    await world.perdure("import", kept, "--session", "日本語", "--store", "kept.db").exits(0);
    world.write("notes.jsonl", "");
    symlinkSync(COMMAND, world.path("../home/perdure"));
    world.env.PATH += `:${world.home}`;
    const terminal = await new Terminal(world).startProgram(shell.split(" "));
    try {
      await terminal.enter(`${setUp}; echo set' 'up`);
      await terminal.shows("set up");
      for (const [typed, completed] of Object.entries(LINES)) {
        await terminal.type(`${typed}\t`);
        await terminal.shows(completed);
        await terminal.press("C-u");
      }
    } finally {
      await terminal.dispose();
    }
  });
}

test("completing makes no store", async ({ world }) => {
  await world.perdure("completions", "bash", "--for", "--", "resume", "--store", "typo.db", "");
  expect(world.exists("typo.db")).toBe(false);
});
