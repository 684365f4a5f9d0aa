import { once } from "node:events";
import { createServer } from "node:http";
import { describe, expect, onTestFinished } from "vitest";
import { call, inOrder, say, steps } from "../../support/model-server.ts";
import { lacks } from "../../support/programs.ts";
import { cited } from "../../support/replies.ts";
import { until } from "../../support/world.ts";
import { agentWith } from "../fixtures.ts";
import { READY, test, WAITING } from "./fixtures.ts";

describe.skipIf(lacks("tmux", "bwrap"))("a turn in the terminal", () => {
  test("a whole task is shown, unfolds, and can be taken back", async ({ world, server, chat }) => {
    world.write("sum.sh", "echo $((1 - 1))\n");
    server.script = steps(
      {
        reasoning: `${"Look first. ".repeat(20)}Then fix.`,
        ...call("todo", { items: [{ text: "Fix the sum", status: "in_progress" }] }),
      },
      call("edit", { path: "sum.sh", old_string: "1 - 1", new_string: "1 + 1" }),
      call("bash", { command: "seq 101 120; sh sum.sh" }),
      say("It is **fixed**.\n\n```js\nconst sum = 2;\n```"),
    );
    const terminal = await chat();
    await terminal.shows("compatible/mock · workspace-write");
    await terminal.enter("Fix the sum");

    const screen = await terminal.shows(/It is fixed\.[\s\S]*const sum = 2;[\s\S]*% cached/);
    expect(screen).toMatch(/❯ Fix the sum[\s\S]*▸ Fix the sum[\s\S]*-echo \$\(\(1 - 1\)\)\n +\+echo \$\(\(1 \+ 1\)\)/);
    expect(screen).toContain("16 more lines");
    expect(screen).not.toMatch(/Then fix|^ +103$/m);
    expect(await terminal.text({ styled: true })).toContain("\x1b[35mconst");
    await terminal.press("C-o");
    await terminal.shows(/Then\s+fix\.[\s\S]*^ +103$/m);

    await terminal.lacks("esc to interrupt");
    await terminal.enter("/diff");
    await terminal.shows("+++ b/sum.sh");
    await terminal.press("Escape");
    await terminal.shows("Esc again");
    await terminal.press("Escape");
    await terminal.shows("Go back to before which message?");
    await terminal.press("Enter");
    await terminal.shows(/restored sum\.sh[\s\S]*─\n❯ Fix the sum/);
    expect(world.read("sum.sh")).toBe("echo $((1 - 1))\n");

    await terminal.press("C-c", "C-d");
    await terminal.shows(/perdure attach [\s\S]*\[exit 0, restored\]/);
    expect(await terminal.tmux("display", "-p", "#{cursor_flag}")).toBe("1\n");
  });

  test("a reply's sources are listed below it", async ({ server, chat }) => {
    server.script = inOrder(cited);
    const terminal = await chat();
    await terminal.shows("compatible/mock · workspace-write");
    await terminal.enter("When is high tide?");
    await terminal.shows(/At noon\.\s+Tides: https:\/\/example\.com\/tides/);
  });

  test("Enter steers a turn, Alt+Enter queues, and Esc interrupts", async ({ world, server, chat }) => {
    const stalled = { events: [{ choices: [{ index: 0, delta: { content: "Half a thou" } }] }], end: "stall" as const };
    server.script = inOrder(call("bash", { command: WAITING }), say("First done."), stalled);
    const terminal = await chat(["Start"]);
    await terminal.shows("└ wait2");
    await terminal.enter("Use tabs");
    await terminal.type("Then the docs");
    await terminal.press("M-Enter");
    await terminal.shows(/steering: Use tabs\n.*queued: Then the docs/);
    world.write("go", "");

    await terminal.shows(/❯ Use tabs\n+• First done\.\n+❯ Then the docs\n+• Half a thou/);
    expect(server.requests[1]?.raw).toContain("Use tabs");
    expect(server.requests[1]?.raw).not.toContain("Then the docs");
    await terminal.press("Escape");
    await terminal.shows("Interrupted");
    await terminal.lacks("esc to interrupt");
  });

  test("an approval can be refused with a reason, or given for the session or for ever", async ({
    world,
    server,
    chat,
  }) => {
    world.settings('{\n  // Mine.\n  "ask": "changes",\n}');
    const [touch, mkdir] = [call("bash", { command: "touch a" }), call("bash", { command: "mkdir -p b" })];
    server.script = steps(call("write", { path: "c", content: "new\n" }), touch, touch, mkdir, say("All done."));
    const terminal = await chat(["Start"]);
    await terminal.shows(/Allow write\?[\s\S]*│ \+new/);
    await terminal.type("do you mind\r");
    await terminal.press("Up", "Enter");
    await terminal.shows("Why not, or what to do instead");
    await terminal.enter("Not that file");
    await terminal.shows("│ touch a");
    await terminal.press("2");
    await terminal.shows("│ mkdir -p b");
    await terminal.press("3");
    await terminal.shows("All done.");
    expect(server.requests[1]?.results[0]).toContain("Not that file");
    expect(["a", "b", "c"].map((name) => world.exists(name))).toEqual([true, true, false]);
    expect(world.read("../home/.perdure/config.json")).toMatch(/\/\/ Mine\.[\s\S]*"allow": \[\s*"bash\(mkdir/);
  });

  test("a subagent's calls are shown, and its approval is answered", async ({ world, server, chat }) => {
    world.settings({ permissions: { ask: ["bash(touch *)"] } });
    const [parent, child] = [
      steps(call("task", { prompt: "Dig" }), say("All done.")),
      steps(call("bash", { command: "touch a" })),
    ];
    server.script = (request) => (request.raw.includes("Delegate it") ? parent : child)(request);
    const terminal = await chat(["Delegate it"]);
    const screen = await terminal.shows(/subagent (\S+): 1 call\n +bash touch a[\s\S]*\(for the subagent \1\)\?/);
    expect(screen).not.toContain("Yes, always");
    await terminal.press("y");
    await terminal.shows("All done.");
    expect(world.exists("a")).toBe(true);
  });

  test("after kill -9 it offers to resume, and the approval is still there", async ({
    perdure,
    world,
    server,
    chat,
  }) => {
    server.script = steps(call("bash", { command: "echo once >> marks" }), say("All done."));
    const first = await chat(["--ask", "changes", "Leave a mark"]);
    await first.shows("Allow bash?");
    first.kill("SIGKILL");
    await first.shows("[exit 137");
    await until(async () => (await first.tmux("display", "-p", "#{cursor_flag}")) === "1\n");

    const second = await perdure([]);
    await second.shows("Resume: Leave a mark");
    await second.press("Enter");
    await second.shows(/❯ Leave a mark[\s\S]*Allow bash\?/);
    await second.press("y");
    await second.shows("All done.");
    expect(world.read("marks")).toBe("once\n");
  });

  test("a call that kill -9 cut off is put to the user, and not run again", async ({ world, server, chat }) => {
    server.script = steps(call("act", { to: "ops" }), say("All done."));
    const agent = agentWith(world, 'run: () => { mark("sent"); process.kill(process.pid, "SIGKILL"); }');
    const terminal = await chat([...agent, "Send it"]);
    await terminal.shows(/Did act take effect\?[\s\S]*"to": "ops"[\s\S]*Done[\s\S]*Retry[\s\S]*Failed/);
    await terminal.press("1");
    await terminal.shows("All done.");
    expect(world.read("effects")).toBe("sent\n");
  });

  test("the model's question ends a headless run as waiting, and attach answers it", async ({
    perdure,
    server,
    run,
  }) => {
    server.script = steps(call("ask", { question: "Which store?", choices: ["SQLite", "Postgres"] }), say("All done."));
    expect((await run("Start", "--json").exits(3)).json.waiting).toMatchObject([{ kind: "question" }]);
    const terminal = await perdure(["attach", "s"]);
    await terminal.shows("2. Postgres");
    await terminal.press("2");
    await terminal.shows("All done.");
    expect(server.requests[1]?.results).toEqual(["Postgres"]);
  });

  test("a workflow's form that is a list is offered as a menu", async ({ perdure, world }) => {
    const module = world.module(`
      import { workflow } from "perdure";
      export default workflow({ name: "pick", run: (_, ctx) => ctx.ask("Where?", { form: ["Europe", "Asia"] }) });`);
    await world.perdure("run", "{}", "--session", "s", "--agent", module).exits(3);
    await (await perdure(["attach", "s"])).shows("2. Asia");
  });

  test("/new keeps the credentials in --base-url", async ({ chat }) => {
    const paths: (string | undefined)[] = [];
    const gateway = createServer((request, response) => {
      paths.push(request.url);
      response.writeHead(401).end();
    });
    await once(gateway.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void gateway.close());
    const terminal = await chat(["--base-url", `http://127.0.0.1:${Object(gateway.address()).port}/v1?key=secret`]);
    await terminal.shows(READY);
    await terminal.enter("/new other");
    await terminal.shows("other · ");
    await terminal.enter("Hello");
    expect(await until(() => paths.find((path) => path?.includes("completions")))).toBe(
      "/v1/chat/completions?key=secret",
    );
  });

  test("a command outlives its terminal, and two others follow and steer it", async ({
    perdure,
    world,
    server,
    chat,
  }) => {
    server.script = steps(call("bash", { command: WAITING }), say("All done."));
    const first = await chat(["-s", "s", "Start"]);
    await first.shows("└ wait2");
    await first.close();
    await until(() => !first.running);

    const [second, third] = await Promise.all([perdure(["attach", "s"]), perdure(["attach", "s"])]);
    await second.shows("└ wait2");
    await second.enter("Use tabs");
    await third.shows("Use tabs");
    world.write("go", "");
    for (const terminal of [second, third]) await terminal.shows("All done.");
    await second.lacks("esc to interrupt");
    expect(server.requests[1]?.raw).toContain("Use tabs");
    expect(world.read("marks")).toBe("went\n");
  });

  test("SIGTERM restores the terminal, and says what goes on and how to stop it", async ({ world, server, chat }) => {
    server.script = steps(call("bash", { command: WAITING }));
    const terminal = await chat(["-s", "s", "Start"]);
    await terminal.shows("└ wait2");
    terminal.kill("SIGTERM");
    const screen = await terminal.shows("[exit 143, restored]");
    expect(screen).not.toMatch(READY);
    expect(screen).toMatch(/continues in the background[\s\S]*perdure interrupt s/);
    expect((await world.perdure("status", "s", "--json")).json.state).toBe("running");
  });

  test("a terminal starts another daemon when its own is killed", async ({ world, server, chat }) => {
    server.script = steps(call("bash", { command: WAITING }), say("All done."));
    const terminal = await chat(["Start"]);
    await terminal.shows("└ wait2");
    process.kill((await world.perdure("daemon", "status", "--json")).json.pid, "SIGKILL");
    await terminal.shows("All done.");
    await terminal.lacks("esc to interrupt");
    expect(server.requests).toHaveLength(2);
  });

  test("where no daemon can start, it says so, and closing the terminal pauses the turn", async ({
    world,
    server,
    chat,
    perdure,
  }) => {
    world.write("../home/.perdure/daemon", "a file in the way");
    server.script = steps(call("bash", { command: WAITING }), say("All done."));
    const first = await chat(["Start"]);
    await first.shows(/daemon cannot start[\s\S]*└ wait2/);
    await first.close();
    await until(() => !first.running);
    expect(server.requests).toHaveLength(1);
    await (await perdure(["-c"])).shows(/wait2[\s\S]*All done\./);
  });
});
