import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { freePort } from "../../src/cluster/local-postgres.ts";
import { bash, call, project } from "./project.ts";

const job = (action: string, more = {}) => call("job", { action, ...more });

test("an exit code is a normal result, and a timeout is an error that keeps the output", async () => {
  const p = await project();
  await p.run(bash("echo out; echo err >&2; exit 3"), bash("echo began; sleep 60", { timeout: 1 }));
  expect(await p.results()).toMatchObject([
    { status: "ok", text: "out\nerr\n[Exit code 3]" },
    { status: "error", text: expect.stringMatching(/began\n\[Killed at its timeout/) },
  ]);
});

test("a job can be read, opened to the user and stopped, and outlasts its turn", async () => {
  const p = await project();
  // Once the job has stopped, curl would be led to any server that this machine has on the port.
  const port = await freePort();
  const server = `require("http").createServer((_, r) => r.end("page")).listen(${port}, () => console.log("up"))`;
  const [started, , first, second, opened] = await p.texts(
    bash(`'${process.execPath}' -e '${server}'`, { background: true }),
    bash(`curl -s --retry 30 --retry-delay 1 --retry-connrefused 127.0.0.1:${port}`),
    job("read", { id: 1 }),
    job("read", { id: 1 }),
    job("open", { port }),
  );
  expect([started, first, second]).toEqual(["Started job 1.", "up\n[Still running.]", "[Still running.]"]);
  const url = /http:\S+/.exec(opened ?? "")?.[0] ?? "";
  expect(await (await fetch(url)).text()).toBe("page");
  const [, after, unknown] = await p.texts(
    job("stop", { id: 1 }),
    bash(`curl -s 127.0.0.1:${port}`),
    job("read", { id: 7 }),
  );
  expect(after).toBe("[Exit code 7]");
  expect(unknown).toMatch(/no such job.*1 \(/);
});

test("the model is told of the jobs that died with an earlier sandbox", async () => {
  const p = await project();
  await p.run(bash("sleep 600", { background: true }));
  await p.restart();
  await p.run(bash("true"));
  expect((await p.notes()).filter((note) => /no longer running: 1 \(sleep 600\)/.test(note))).toHaveLength(1);
});

test("leaving the sandbox is asked, despite an allow rule, and a grant covers that command alone", async () => {
  const p = await project({ permissions: { allow: ["bash"] } });
  const outside = (name: string) => bash(`echo x >> ../${name}`, { outside: "It is beside the workspace" });
  const { waiting } = await p.run(outside("a"), outside("a"), outside("b"));
  expect(waiting[0]?.reason).toContain("It is beside the workspace");
  expect(existsSync(join(p.root, "a"))).toBe(false);
  await p.session.approve(undefined, { scope: "session" });
  expect((await p.session.resume()).waiting[0]?.input).toEqual(outside("b").input);
  expect(p.read("../a")).toBe("x\nx\n");
});

test("the runtime's keys are redacted from results, and kept out of the log", async () => {
  vi.stubEnv("OPENAI_API_KEY", "sk-test-0123456789");
  onTestFinished(() => void vi.unstubAllEnvs());
  const p = await project();
  p.write(".env", "KEY=sk-test-0123456789\nA=1\n");
  const [shown, failed] = await p.texts(
    bash("cat .env"),
    call("edit", { path: ".env", old_string: "KEY=sk-test-01x", new_string: "" }),
    call("edit", { path: ".env", old_string: "A=1", new_string: "A=2" }),
  );
  expect(shown).toBe("KEY=[redacted]\nA=1");
  expect(failed).toContain("[redacted]");
  expect(JSON.stringify(await p.events("call.finished"))).not.toContain("0123456789");
});

test("a key that a cut runs through is hidden on both sides of it", async () => {
  const key = "sk-test-0123456789";
  vi.stubEnv("OPENAI_API_KEY", key);
  onTestFinished(() => void vi.unstubAllEnvs());
  const p = await project();
  p.write("output", `${"x".repeat(15_985)}${key}${"y".repeat(50_000)}${key}${"z".repeat(31_988)}`);
  p.write("lines", `${"x".repeat(1985)}${key}\nfind${"x".repeat(381)}${key}\n`);
  const texts = await p.texts(bash("cat output"), call("read", { path: "lines" }), call("grep", { pattern: "find" }));
  expect(texts).toEqual([
    expect.stringMatching(/x\[redacted\]\n\[\d+ bytes left out.*\n\[redacted\]z/),
    expect.stringMatching(/x\[redacted\] \[line cut/),
    expect.stringMatching(/x\[redacted\] \[\.\.\./),
  ]);
});

test("the user is warned of a new nested repository", async () => {
  const p = await project();
  execFileSync("git", ["init", "-q", p.path(".")]);
  await p.run(bash("git init -q vendor/inner"));
  expect(p.notices.join()).toContain("vendor/inner");
});

test("plan mode refuses attempts and a goal before any model is asked", async () => {
  const p = await project();
  await p.session.call("plan_mode", { on: true }, { quiet: true });
  const attempts = await p.session.call("attempts", { prompt: "Fix it.", attempts: 2 });
  const goal = await p.session.call("goal", { goal: "Fix it." });
  for (const { error } of [attempts, goal]) expect(error?.message).toContain("plan mode");
  expect(await p.events("wait.opened")).toEqual([]);
});

test("plan mode changes nothing, even with the sandbox off, until it is turned off", async () => {
  const p = await project({ sandbox: "off" });
  p.write("notes", "hello");
  const attempts = [call("write", { path: "a", content: "" }), bash("cat notes; touch b")];
  await p.session.call("plan_mode", { on: true }, { quiet: true });
  const [written, ran, left] = await p.texts(...attempts, bash("touch c", { outside: "Please" }));
  expect([written, ran, left]).toEqual(
    [/plan mode/, /hello.*Read-only/s, /plan mode/].map((r) => expect.stringMatching(r)),
  );
  expect(["a", "b", "c"].filter((name) => existsSync(p.path(name)))).toEqual([]);
  await p.session.call("plan_mode", { on: false }, { quiet: true });
  await p.run(...attempts);
  expect(["a", "b"].filter((name) => existsSync(p.path(name)))).toEqual(["a", "b"]);
});

test("the fixed prompt is small, and holds nothing that changes", async () => {
  const [p, other] = [await project(), await project({ sandbox: "read-only" })];
  await Promise.all([p.run(), other.run()]);
  const { setup } = (await p.session.prompt(1)).prompt;
  expect(setup).toEqual((await other.session.prompt(1)).prompt.setup);
  // Tokenisers take about four characters of this for a token.
  expect(JSON.stringify(setup).length / 3.5).toBeLessThan(2500);
  expect((await p.notes()).join()).toContain(`Workspace: ${p.path(".")}`);
});
