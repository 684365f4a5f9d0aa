import { chmodSync } from "node:fs";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import { codingAgent } from "../../src/coding/index.ts";
import { type Tool, tool } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { test as scene } from "../cli/fixtures.ts";
import { bash, type Call, call } from "../coding/project.ts";
import { codeOf, served, TOKEN } from "../server/served.ts";
import { say as reply, steps } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { until, type World } from "../support/world.ts";
import { expectAccessible, press, say, sees, serving, visit } from "./browser.ts";

const test = scene.skipIf(lacks("chromium"));

const LINES = Array.from({ length: 20 }, (_, line) => `const v${line + 1} = ${line + 1};\n`).join("");
const write = (path: string, content: string) => call("write", { path, content });
const fileOf = (page: Page, path: string) => page.getByRole("article", { name: path, exact: true });

const listed = (page: Page) =>
  expect.poll(async () => {
    const rows = await page.getByRole("list", { name: "Changed files" }).getByRole("button").allTextContents();
    return rows.map((row) => row.trim());
  });

/** A server with the coding agent, whose model makes the calls that each turn is given. */
async function coding(world: World, tools: Tool[] = []) {
  const queue: Call[] = [];
  const model = scriptedModel(() => (queue.length ? { calls: queue.splice(0, 1) } : { text: "Done." }));
  const home = world.env.PERDURE_HOME;
  const coder = codingAgent({ model, tools, workspace: world.workspace, home, sandbox: "off", ask: "never" });
  const serving = await served(world, { agents: [coder] });
  const session = serving.operator.session("s");
  return {
    ...serving,
    session,
    async turn(words: string, ...calls: Call[]) {
      queue.push(...calls);
      await session.run(words);
      // A turn ends a moment before its process lets go, and an undo needs both.
      await session.result();
    },
    async open(token = TOKEN) {
      const page = await visit(`${serving.url}/#token=${token}`);
      await page.getByRole("table").getByRole("link").click();
      await press(page, "Changes");
      return page;
    },
  };
}

test("perdure console shows all that perdure diff does, sends a comment, and undoes a turn", async ({
  world,
  server,
  run,
}) => {
  for (const name of ["sed.ts", "gone.txt", "mine.txt"]) world.write(name, name === "sed.ts" ? LINES : "old\n");
  const calls = (...list: Call[]) => ({ calls: list });
  const lead = steps(
    calls(write("tool.txt", "by a tool\n"), call("task", { prompt: "Helper" })),
    calls(bash("sed -i 's/= 7;/= 70;/' sed.ts && rm gone.txt && echo new > mine.txt")),
  );
  const helper = steps(calls(write("child.txt", "by a subagent\n")), reply("Written."));
  server.script = (request) => (request.raw.includes('"Lead') ? lead : helper)(request);
  await run("Lead").exits(0);
  const page = await visit((await serving(world, "console", "--no-open")).link);
  await page.getByRole("link", { name: "Lead" }).click();
  await press(page, "Changes");
  const all = ["Achild.txt+1", "Dgone.txt −1", "Mmine.txt+1 −1", "Msed.ts+1 −1", "Atool.txt+1"];
  await listed(page).toEqual(all);
  const { files } = (await world.perdure("diff", "s", "--json").exits(0)).json;
  expect(files.map(({ path }: Call["input"]) => path)).toEqual(all.map((row) => /[a-z.]+/.exec(row)?.[0]));

  await page.getByRole("button", { name: /sed\.ts \+1/ }).click();
  const sed = fileOf(page, "sed.ts");
  expect(await sed.locator("ins mark").innerText()).toBe("70");
  expect(await sed.locator("ins [data-token=keyword]").innerText()).toBe("const");
  await sed.getByRole("button", { name: "Comment on line 4" }).focus();
  for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await say(page, "Why 70?");
  await sed.getByText("Sent to the agent").waitFor();
  await until(() => server.requests.at(-1)?.raw.includes("About sed.ts, line 7:\\n> const v7 = 70;\\n\\nWhy 70?"));
  await press(page, "Side by side");
  await sed.locator("tr:has(del):has(ins)").waitFor();
  await page.setViewportSize({ width: 320, height: 720 });
  await sed.locator("tr:has(del):has(ins)").waitFor({ state: "detached" });
  await page.setViewportSize({ width: 1280, height: 720 });
  await sed.locator("tr:has(del):has(ins)").waitFor();
  await page.getByRole("button", { name: "Undo turn 2" }).waitFor();
  await expectAccessible(page);

  await page.getByLabel("Turn", { exact: true }).selectOption({ index: 1 });
  await press(page, "Undo turn 1 and later");
  await page.getByLabel("Revert mine.txt").uncheck();
  expect(await page.getByRole("checkbox").count()).toBe(3);
  await expectAccessible(page);
  await press(page, "Undo");
  await sees(page, "mine.txt (kept, as you asked)");
  expect(world.shell("ls; cat *")).toBe(`gone.txt\nmine.txt\nsed.ts\nold\nnew\n${LINES}`);
});

test("each turn has its own diff and address, and one file can be undone", async ({ world }) => {
  world.write("a.ts", LINES);
  const { turn, open, session } = await coding(world);
  await turn("First", bash("sed -i 's/= 1;/= one;/' a.ts"), write("b.txt", "b\n"));
  await turn("Second", bash("sed -i 's/= one;/= uno;/' a.ts"));
  const page = await open();
  const changed = () => expect.poll(() => fileOf(page, "a.ts").locator("del, ins").allInnerTexts());
  await changed().toEqual(["const v1 = 1;", "const v1 = uno;"]);
  await page.getByLabel("Turn", { exact: true }).selectOption("Turn 1: First");
  await changed().toEqual(["const v1 = 1;", "const v1 = one;"]);
  await page.getByLabel("Turn", { exact: true }).selectOption("Turn 2: Second");
  await page.reload();
  await changed().toEqual(["const v1 = one;", "const v1 = uno;"]);

  // What was confirmed is not what an undo would do any more.
  await press(page, "Undo turn 2");
  await sees(page, "Revert a.ts");
  await turn("Third", write("c.txt", "c\n"));
  await press(page, "Undo");
  await sees(page, "The session has gone on since this was shown");
  await press(page, "Cancel");

  await page.goBack();
  await page.goBack();
  await press(page, "Undo b.txt");
  await press(page, "Undo");
  await press(page, "Done");
  await listed(page).toEqual(["Ma.ts+1 −1", "Ac.txt+1"]);
  expect(world.exists("b.txt")).toBe(false);
  expect(JSON.stringify(await session.transcript())).toContain("took back your changes to: b.txt");
});

test("binary, renamed, huge and oddly named files are shown as what they are, on a phone too", async ({ world }) => {
  world.write("old name.ts", LINES);
  world.write(".gitignore", ".env\n");
  chmodSync(world.write("run.sh", "true\n"), 0o644);
  const { turn, open } = await coding(world);
  const make = `mv 'old name.ts' new.ts; echo more >> new.ts; chmod 755 run.sh; printf 'a\\0b' > image.png; seq 300000 > huge.txt
    echo '<img src=x>' > '<b>\n#?.html'; echo latin > "$(printf 'caf\\351')"; echo KEY=1 > .env`;
  await turn("Make them", bash(make));
  const page = await open();
  await page.setViewportSize({ width: 320, height: 700 });
  const odd = ["A<b>\\n#?.html+1", "Acaf\ufffd+1"];
  await listed(page).toEqual([...odd, "Ahuge.txt+300,000", "Aimage.png", "Rnew.ts+1", "Mrun.sh"]);
  await sees(page, "<img src=x>");
  await press(page, "Undo caf\ufffd");
  await press(page, "Undo");
  await press(page, "Done");
  expect(world.shell("ls")).not.toContain("caf");
  await page.getByRole("button", { name: /huge\.txt \+/ }).click();
  await sees(page, "The rest is too long to show");
  expect(await fileOf(page, "huge.txt").locator("ins").count()).toBe(399);
  for (const words of ["A binary file, added.", "Renamed from old name.ts.", "Permissions changed from 644 to 755."])
    await sees(page, words);
  expect(await page.evaluate("document.querySelector('[aria-label=Diffs]').scrollWidth")).toBe(320);
});

test("many files are paged and filtered, a rename is undone whole, and a proxy's 502 is waited out", async ({
  world,
}) => {
  world.write("old.ts", LINES);
  const { turn, open } = await coding(world);
  await turn("Make them", bash("mv old.ts new.ts; for n in $(seq 10 39); do echo $n > f$n.txt; done"));
  const page = await open();
  await press(page, "Next files");
  await fileOf(page, "f39.txt").waitFor();
  expect(await page.getByRole("article").count()).toBe(6);
  await page.getByLabel("Filter the files").fill("nothing");
  await sees(page, "No file matches");
  await page.getByLabel("Filter the files").fill("NEW");
  await listed(page).toEqual(["Rnew.ts"]);

  await page.route("**/v1/**", (route) => route.fulfill({ status: 502, body: "Bad Gateway" }));
  await press(page, "Undo new.ts");
  await sees(page, "Reconnecting");
  await page.unrouteAll();
  await page.getByLabel("Move back new.ts to old.ts").waitFor();
  expect(await page.getByRole("checkbox").count()).toBe(1);
  await press(page, "Undo");
  await press(page, "Done");
  expect(world.shell("ls *.ts")).toBe("old.ts\n");
});

test("a reader may look and not act, an end user may do neither, and no unlisted file is given out", async ({
  world,
}) => {
  world.write(".gitignore", ".env\n");
  const { turn, open, as, send } = await coding(world);
  await turn("Write", write("a.txt", "a\n"), write(".env", "KEY=1\n"));
  const [reader, writer, user] = await Promise.all(
    [["read"], ["read", "sandbox"], ["chat"]].map((scopes) => as({ scopes, user: "ada" } as never)),
  );
  const page = await open(reader?.token);
  await fileOf(page, "a.txt").locator("ins").waitFor();
  expect(await page.getByRole("button", { name: /^(Undo|Comment)/ }).count()).toBe(0);

  const ask = (method: string, path: string, token = TOKEN) =>
    send(method, `/v1/console/sessions/s/${path}`, method === "POST" ? {} : undefined, {
      authorization: `Bearer ${token}`,
    }).then(codeOf);
  for (const client of [reader, writer, user])
    expect(await ask("POST", "undo", client?.token)).toEqual([403, "forbidden"]);
  expect(await ask("GET", "changes", user?.token)).toEqual([403, "forbidden"]);
  const [empty, secret] = ["/dev/null", ".env"].map((path) => world.shell(`git hash-object ${path}`).trim());
  expect(await ask("GET", `changes/${empty}-${secret}`)).toEqual([404, "file-not-found"]);
  expect(world.exists("a.txt")).toBe(true);
});

test("attempts stand side by side, with the one that was applied marked", async ({ world }) => {
  const answers = ["short\n", "a long\nway\n"];
  const model = scriptedModel(({ step }) =>
    step ? { text: "Done." } : { calls: [write("answer.txt", answers.pop() ?? "")] },
  );
  const home = world.env.PERDURE_HOME;
  const coder = codingAgent({ model, workspace: world.workspace, home, sandbox: "off", ask: "never" });
  const { url, server } = await served(world, { agents: [coder] });
  await server.runtime
    .session(coder, "s", { workspace: world.workspace })
    .call("attempts", { prompt: "Try", attempts: 2 });
  const page = await visit(`${url}/#token=${TOKEN}`);
  await page.getByRole("table").getByRole("link").click();
  await press(page, "Changes");
  const columns = page.locator(".attempts > section");
  await columns.filter({ hasText: "Applied" }).getByText("short").waitFor();
  const other = columns.filter({ hasText: "a long" });
  expect(await other.innerText()).toMatch(/2 lines.*passed/);
  await other.getByRole("link", { name: "Its session" }).click();
  await sees(page, "child of");
});

test("an undone turn's compensations run on a click of their own, and are shown as such", async ({ world }) => {
  const effects: string[] = [];
  const book = tool({
    name: "book",
    description: "Books.",
    run: () => void effects.push("booked"),
    compensate: () => void effects.push("cancelled"),
  });
  const { turn, open } = await coding(world, [book]);
  await turn("Book it.", call("book", {}), write("trip.md", "Oslo\n"));
  const page = await open();
  await press(page, "Undo turn 1");
  await page.getByRole("dialog").getByRole("button", { name: "Undo", exact: true }).click();

  const button = page.getByRole("button", { name: "Run the compensations", disabled: false });
  await button.dispatchEvent("click", { detail: 2 });
  expect(await button.count()).toBe(1);
  expect(effects).toEqual(["booked"]);
  await button.click();
  await sees(page, "Compensated:");
  expect(effects).toEqual(["booked", "cancelled"]);
  await press(page, "Done");
  await press(page, "Conversation");
  await sees(page, "take back a call");
});
