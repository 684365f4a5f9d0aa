import { chmodSync } from "node:fs";
import { describe, expect } from "vitest";
import { call, say, steps } from "../../support/model-server.ts";
import { lacks } from "../../support/programs.ts";
import type { Terminal } from "../../support/terminal.ts";
import { READY, test } from "./fixtures.ts";

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

async function command(terminal: Terminal, text: string, expected: string | RegExp) {
  await terminal.enter(text);
  await terminal.shows(expected);
  await terminal.lacks("esc to interrupt");
}

describe.skipIf(lacks("tmux", "bwrap"))("the terminal's controls", () => {
  test("a plan is revised, and then carried out with its edits accepted", async ({ world, server, chat }) => {
    const write = (path: string) => call("write", { path, content: "made" });
    server.script = steps(say("Plan A."), say("Plan B."), write("src/a"), call("bash", { command: "touch b" }));
    const terminal = await chat(["--ask", "changes"]);
    await terminal.shows(READY);
    await command(terminal, "/plan Add a", /Plan A\.[\s\S]*Go ahead with this plan/);
    await terminal.press("3");
    await terminal.shows("What should change?");
    await command(terminal, "Smaller", /Plan B\.[\s\S]*Go ahead with this plan/);
    await terminal.press("2");
    await terminal.shows(/touch b[\s\S]*Yes, once/);
    expect([world.read("src/a"), world.exists("b")]).toEqual(["made", false]);
    await terminal.press("y");
    await terminal.shows(/• done[\s\S]*accepting edits/);
  });

  test("the shell, files and images reach the model, and flags change in the session", async ({
    world,
    server,
    chat,
  }) => {
    const outside = world.write("../library/note", "kept outside");
    world.write("pump.js", "const valve = 7;");
    world.write(".claude/commands/explain.md", "Explain $ARGUMENTS simply.");
    const xclip = `#!/bin/sh\ncase "$*" in *-out) echo ${PNG} | base64 -d;; *) cat > "${world.path("copied")}";; esac`;
    chmodSync(world.write("../bin/xclip", xclip), 0o755);
    Object.assign(world.env, { PATH: `${world.path("../bin")}:${world.env.PATH}`, SHOP_TOKEN: "made-up-token-42" });
    const bash = (command: string) => call("bash", { command });
    server.script = steps(bash("true"), say("First."), bash(`cat ${outside}; touch made`), say("Second."));
    const terminal = await chat(["-s", "s"], { rows: 50 });
    await terminal.shows(READY);
    await terminal.enter(
      `!test -t 1 && printf 'Na%s? ' me && read name && echo "$name $SHOP_TOKEN" | tee ${outside}.2`,
    );
    await terminal.shows("Name?");
    await command(terminal, "ferry", /✓ ! test[\s\S]*ferry made-up[\s\S]*context \d/);
    expect(world.read(`${outside}.2`)).toContain("ferry");
    await terminal.type("/explain @pump.js and ");
    await terminal.press("C-v");
    await terminal.shows("[image 1]");
    await command(terminal, "now", "First.");
    expect(server.requests[0]?.raw).toMatch(
      /valve = 7.*own shell.*ferry.*Explain @pump\.js and \[image 1\] now simply/,
    );
    expect(server.requests[0]?.raw).toContain(PNG);
    expect(server.requests[0]?.raw).not.toContain("made-up-token-42");

    await command(terminal, "/effort high", "high effort");
    await command(terminal, "/add-dir ../library", "can now work in");
    await command(terminal, "/sandbox read-only", "· read-only");
    await command(terminal, "/rename pump work", "now named pump-work");
    await command(terminal, "Again", "Second.");
    expect(server.requests[3]?.body.reasoning_effort).toBe("high");
    expect(server.requests[3]?.results.at(-1)).toMatch(/kept outside[\s\S]*Read-only/);
    await command(terminal, "/copy ", "Copied");
    expect(world.read("copied")).toBe("Second.");
    await command(terminal, "/cost ", /Input +[\d,]+ tokens/);
    await command(terminal, "/clear ", "/resume pump-work");
    expect(await terminal.text()).not.toContain("Second.");
  });
});
