import { describe, expect } from "vitest";
import { hostWith } from "../../models/loopback.ts";
import { call, say, steps } from "../../support/model-server.ts";
import { lacks } from "../../support/programs.ts";
import { READY, test } from "./fixtures.ts";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

test("with no terminal, it names the command to run instead", async ({ world }) => {
  expect((await world.perdure("Fix the test").exits(2)).stderr).toContain("perdure run 'Fix the test'");
});

describe.skipIf(lacks("tmux", "bwrap"))("the terminal's screen", () => {
  test("wide characters survive a resize from 200 columns to 40, and NO_COLOR holds", async ({
    world,
    server,
    chat,
  }) => {
    world.env.NO_COLOR = "1";
    const words = "这是一个很长的句子🎉".repeat(6);
    server.script = steps(say(`${words}\n\n\`\`\`js\nconst a = 1;\n\`\`\``));
    const terminal = await chat(["你好"], { columns: 200 });
    await terminal.shows(words);
    await terminal.shows("% cached");
    await terminal.tmux("resize-window", "-x", "40");

    const screen = await terminal.shows(/\n\n─{40}\n❯ *\n─{40}\n {2}compatible[\s\S]*cost unknown/);
    expect(screen.replace(/\s/g, "").split(words)).toHaveLength(2);
    expect(screen).toMatch(/workspace-write[\s\S]*context[\s\S]*cached[\s\S]*cost unknown/);
    expect(await terminal.text({ styled: true })).not.toMatch(/[[;](3[0-8]|4[0-8]|9[0-7])[;m]/);
  });

  test("escape sequences are shown as text, and an approval hides nothing", async ({ server, chat }) => {
    const command = `printf '\\033]2;taken\\007' #\r\x1b[2K\u200b\u202e${" ".repeat(300)}\n${"\n".repeat(99)}echo hidden`;
    server.script = steps({ text: "Look \x1b[2J &#27;[2J here", ...call("bash", { command }) }, say("All done."));
    const terminal = await chat(["--ask", "changes", "Start"]);
    const screen = await terminal.shows("Yes, once");
    expect(screen).toContain("Look \\x1b[2J");
    expect(screen).toContain("#\\r\\x1b[2K\\u{200b}\\u202e⟨300 spaces⟩\n  │ ⟨99 blank lines⟩\n  │ echo hidden");
    await terminal.press("y");
    expect(await terminal.shows("All done.")).toContain("└ Approved\n    \\x1b]2;taken\\x07");
    expect(await terminal.tmux("display", "-p", "#{pane_title}")).not.toContain("taken");
  });

  test("a reply that cannot be laid out, and a tiny window, do not end the session", async ({ server, chat }) => {
    server.script = steps(say(`${">".repeat(20_000)} deep`), say("Fine."));
    const terminal = await chat(["Start"]);
    await terminal.shows("% cached");
    await terminal.tmux("resize-window", "-x", "7");
    await terminal.enter("Again");
    await terminal.shows("• Fine.");
  });

  test("the editor takes lines, pastes, files, images, $EDITOR and a search", async ({ world, server, chat }) => {
    world.write("docs/my shot.png", Buffer.from(PIXEL, "base64"));
    world.env.EDITOR = "sed -i s/draft/final/";
    server.script = ({ step }) => say(`Reply ${step}.`);
    const terminal = await chat();
    await terminal.shows(READY);
    await terminal.type("See @shot");
    await terminal.shows("docs/my shot.png");
    await terminal.press("Tab", "C-j");
    await terminal.paste(Array.from({ length: 200 }, (_, line) => `row\t${line}`).join("\n"));
    await terminal.shows("+200 lines");
    await terminal.press("Enter");
    await terminal.shows("Reply 0.");
    expect(server.requests[0]?.raw).toMatch(/data:image\/png.*my shot\.png\\" ?\\nrow\\t0\\n.*row\\t199/);

    await terminal.type("A draft");
    await terminal.press("C-g");
    await terminal.shows("❯ A final");
    await terminal.press("Enter");
    await terminal.shows("Reply 1.");
    await terminal.press("C-r");
    await terminal.enter("A fin");
    await terminal.shows(/Reply 1\.[\s\S]*─\n❯ A final/);
  });

  test("commands plan, run the shell, use skills and move between sessions", async ({ world, server, chat }) => {
    world.write(".agents/skills/ship/SKILL.md", "---\nname: ship\ndescription: Ships it\n---\nShip.");
    server.script = steps(call("write", { path: "a", content: "a" }), say("A plan."), say("Shipped."));
    const terminal = await chat(["-s", "s"], { rows: 50 });
    const command = async (text: string, expected: string | RegExp) => {
      await terminal.enter(text);
      await terminal.shows(expected);
      await terminal.lacks("esc to interrupt");
    };
    await terminal.shows(READY);
    await command("!echo $((6 * 7))", "! echo $((6 * 7))\n  └ 42");
    expect(server.requests).toEqual([]);
    await command("/plan Add a", /Not allowed[\s\S]*A plan\.[\s\S]*Go ahead with this plan/);
    await terminal.press("Escape");
    await terminal.shows("plan mode ·");
    expect(world.exists("a")).toBe(false);
    await command("/model compatible/other", "compatible/other · ");
    await command("/plan ", /^ +compatible\/other/m);
    await command("/ship now", "Shipped.");
    expect(server.requests[2]?.body.model).toBe("other");
    expect(server.requests[2]?.raw).toContain('Use the skill \\"ship\\". now');
    await command("/skills ", "Ships it  ");
    await command("/export all.jsonl", "Saved as");
    expect(world.read("all.jsonl")).toContain("Shipped.");
    await command("/fork copy", /copy · [\s\S]*Shipped\./);
    await command("/new third", "third · ");
    await command("/resume s", /third · [\s\S]*Perdure s · [\s\S]*Shipped\./);
    await command("/init", /Write an AGENTS\.md[\s\S]*• done/);
    await command("/review the last commit", /The changes: the last commit\n+• done/);
    await command("/nothing ", "There is no command /nothing");
  });

  test("a missing key is asked for, and is stored but not shown", async ({ world, server, perdure }) => {
    const terminal = await perdure(["--model", "openai/mock", "--base-url", server.url, "Hello"]);
    await terminal.shows("Paste your OpenAI API key");
    await terminal.type("made-up-key");
    await terminal.shows("❯ •••••••••••");
    await terminal.press("Enter");
    await terminal.shows("• done");
    expect(server.requests[0]?.headers.authorization).toBe("Bearer made-up-key");
    // The daemon may still be taking a snapshot, and grep fails on a temporary file that has gone.
    expect(world.shell("grep -rls made-up-key ~ || true")).toMatch(/^\S*keys\/openai\.json\n?$/);
  });

  test("the first run goes from a provider and a key to a model in its list", async ({ world, perdure }) => {
    const host = await hostWith("made-up-key", [{ id: "small" }, { id: "large", context_window: 131_072 }]);
    Object.assign(world.env, { GROQ_BASE_URL: host.url, OLLAMA_HOST: host.origin });
    const first = await perdure([]);
    await first.shows("7. More providers");
    await first.press("7");
    await first.shows("Which provider?");
    await first.enter("groq");
    await first.shows("Paste your Groq API key");
    await first.enter("wrong-key");
    await first.shows("Invalid API Key");
    await first.enter("made-up-key");
    await first.shows("large  131,072 tokens");
    await first.enter("large");
    await first.shows("groq/large is saved as your model");
    expect((await world.perdure("run", "Hi").exits(0)).stdout).toBe("Hello there.\n");
  });

  test("the first run asks once for trust, and helps to choose a model", async ({ perdure, world, server }) => {
    world.env.OLLAMA_HOST = server.url;
    world.write(".perdure/config.json", '{ "permissions": { "allow": ["bash(*)"] } }');
    const first = await perdure([]);
    await first.shows(/Trust the settings[\s\S]*bash\(\*\)/);
    await first.press("1");
    await first.shows(/5\. Another server[\s\S]*Watch the demo/);
    await first.press("5");
    await first.shows("The server's URL");
    await first.enter(server.url);
    await first.shows("The model's name");
    await first.enter("mock");
    await first.shows("is saved as your model");

    const second = await perdure(["Say hello"]);
    expect(await second.shows("• done")).toContain("Ignoring settings");
  });
});
