import { spawn } from "node:child_process";
import { once } from "node:events";
import { lstatSync, statSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { type Sandbox, SandboxLost, type SandboxPolicy } from "../../src/sandbox/index.ts";
import { PROJECT } from "../support/world.ts";
import { run, Site } from "./site.ts";

const until = (check: () => unknown) => vi.waitFor(check, { timeout: 90_000, interval: 20 });

/** Leaves its session and its parent, and then writes to a file for as long as it lives. */
const escapee = (file: string) =>
  `(${process.platform === "linux" ? "setsid" : ""} sh -c 'while :; do echo >> ${file}; sleep 0.02; done' >/dev/null 2>&1 &)
   until [ -s ${file} ]; do sleep 0.02; done`;

/** What every tier must do. `prepare` gives the part of the policy that chooses the tier. */
export function conformance(prepare: (site: Site) => Promise<Partial<SandboxPolicy>>, { wall = true } = {}): void {
  let site: Site;
  let tier: Partial<SandboxPolicy>;
  let sandbox: Sandbox;
  let hostPort: number;
  const isLinux = process.platform === "linux";
  /** What a tier does not promise is no test of it, rather than a skipped one. */
  const testIf = (promised: boolean) => (name: string, body: () => Promise<void>) => promised && test(name, body);
  const another = (name: string, overrides: Partial<SandboxPolicy> = {}) =>
    site.sandbox({ ...tier, directory: `${site.policy().directory}-${name}`, ...overrides });
  const isStill = async (file: string) => {
    const before = site.read(file);
    await new Promise((resolve) => setTimeout(resolve, 200));
    expect(site.read(file)).toBe(before);
  };

  beforeAll(async () => {
    site = new Site();
    site.write("keys/server.pem", "canary-pem\n");
    site.write("vault/token", "canary-folder\n");
    site.write("../home/.ssh/id", "canary-key\n");
    vi.stubEnv("HOME", site.home);
    vi.stubEnv("OPENAI_API_KEY", "canary-variable");
    const socket = join(site.root, "proxy.sock");
    await site.serve((request, response) => response.end(`proxied ${request.url}\n`), socket);
    hostPort = ((await site.serve((_, response) => response.end("reached"))).address() as AddressInfo).port;
    tier = { denyRead: ["*.pem", "vault"], egress: { socket }, ...(await prepare(site)) };
    sandbox = site.sandbox(tier);
  });
  afterAll(async () => {
    await site.remove();
    vi.unstubAllEnvs();
  });

  test("gives output in order, as it comes, and the exit code", async () => {
    let live = "";
    const command = "echo one; echo two >/dev/stderr; until [ -e go ]; do sleep 0.02; done; cat; echo three; exit 7";
    const running = sandbox.exec({ command, key: "order", onOutput: (text) => (live += text) });
    await Promise.race([running, until(() => expect(live).toBe("one\ntwo\n"))]);
    site.write("go", "");
    expect(await running).toMatchObject({ ending: { kind: "exited", code: 7 }, output: { head: "one\ntwo\nthree\n" } });
  });

  test("keeps the head and tail of a large output, and the whole in a file", async () => {
    const command = "printf x; yes 😀 | tr -d '\\n' | head -c 400000; printf end";
    const { output } = await sandbox.exec({ command, key: "large" });
    expect(output.head + output.tail).toMatch(/^x(😀)+end$/u);
    expect(Buffer.byteLength(output.head + output.tail) + output.omittedBytes).toBe(400_004);
    expect(output.path).toMatch(/^\/[\w./-]+$/);
    expect((await run(sandbox, `wc -c < ${output.path}`)).trim()).toBe("400004");
    expect((await sandbox.read(output.path, { offset: 400_001 })).data.toString()).toBe("end");
    expect(await run(sandbox, `cat ${await sandbox.save("saved", "kept")}`)).toBe("kept");
  });

  test("gives a command a terminal", async () => {
    expect(await run(sandbox, "test -t 0 && stty size", { runner: "terminal" })).toContain("40 120");
  });

  test("returns from a command that leaves a child behind", async () => {
    expect(await run(sandbox, "sleep 600 & echo left")).toBe("left\n");
  });

  test("kills all that a command started before it reports an abort or a timeout", async () => {
    const abort = new AbortController();
    const command = `trap '' TERM; ${escapee("aborted")}; echo began; sleep 600`;
    const aborted = await sandbox.exec({ command, key: "abort", signal: abort.signal, onOutput: () => abort.abort() });
    expect(aborted).toMatchObject({ ending: { kind: "aborted" }, output: { head: "began\n" } });
    await isStill("aborted");
    expect((await sandbox.exec({ command: "sleep 600", key: "timeout", timeout: 50 })).ending.kind).toBe("timeout");
  });

  test("kills a command with its owner, and keeps its receipt", async () => {
    const policy = site.policy({ ...tier, directory: `${site.policy().directory}-killed` });
    const command = `echo so far; ${escapee("orphan")}; echo ready; sleep 600`;
    const contents = `import { createSandbox } from "./src/sandbox/index.ts";
      await createSandbox(${JSON.stringify(policy)}).exec({ command: ${JSON.stringify(command)}, key: "killed",
        onOutput: (text) => text.includes("ready") && process.kill(process.pid, "SIGKILL") });`;
    const { outputFiles } = buildSync({
      stdin: { contents, resolveDir: PROJECT },
      bundle: true,
      packages: "external",
      platform: "node",
      format: "esm",
      write: false,
    });
    const owner = spawn(process.execPath, ["--input-type=module"], {
      cwd: PROJECT,
      stdio: ["pipe", "inherit", "inherit"],
    });
    owner.stdin.end(outputFiles[0]?.text);
    expect(await once(owner, "exit")).toEqual([null, "SIGKILL"]);
    await until(() => isStill("orphan"));

    const next = another("killed");
    const receipt = await next.receipt("killed");
    expect(receipt).toMatchObject({ ending: { kind: "lost" }, output: { head: "so far\nready\n" } });
    expect(await run(next, `cat ${receipt?.output.path}`)).toBe("so far\nready\n");
    expect(await next.receipt("never began")).toBeUndefined();
    await next.close();
  });

  test("runs a job in the background, opens its port, and stops it", async () => {
    const server = `require("http").createServer((request, response) => request.pipe(response))
      .listen(0, "127.0.0.1", function () { console.log(String(this.address().port)) })`;
    await sandbox.start({ command: `node -e '${server}'`, key: "job" });
    await until(async () => expect((await sandbox.receipt("job"))?.output.head).toMatch(/^\d+\n/));
    const { output, ending } = (await sandbox.receipt("job")) ?? expect.unreachable();
    expect([ending.kind, sandbox.jobs()]).toEqual(["running", ["job"]]);
    expect((await sandbox.receipt("job", { from: output.bytes }))?.output.head).toBe("");

    const body = "echo ".repeat(200_000);
    const response = await fetch(await sandbox.openPort(Number(output.head)), { method: "POST", body });
    expect((await response.text()) === body).toBe(true);
    expect((await sandbox.stop("job"))?.ending.kind).toBe("aborted");
    expect(sandbox.jobs()).toEqual([]);
  });

  test("writes through a link and keeps the mode, and never waits on a pipe", async () => {
    site.shell("echo old > real.sh; chmod 750 real.sh; ln -s real.sh link.sh; mkfifo pipe");
    await sandbox.write("link.sh", "new");
    await sandbox.write("new/folder/file", "made");
    expect([site.read("real.sh"), site.read("new/folder/file")]).toEqual(["new", "made"]);
    expect([lstatSync(site.path("link.sh")).isSymbolicLink(), statSync(site.path("real.sh")).mode & 0o777]).toEqual([
      true,
      0o750,
    ]);
    expect(await sandbox.stat("link.sh")).toMatchObject({ kind: "file", size: 3, realPath: site.path("real.sh") });
    await expect(sandbox.read("new")).rejects.toMatchObject({ code: "not-a-file" });
    await expect(sandbox.read("pipe")).rejects.toThrow(/pipe/);
    await expect(sandbox.read("absent")).rejects.toMatchObject({ code: "file-not-found" });
    site.shell("rm pipe");
  });

  test("keeps denied files from the file tools", async () => {
    await expect(sandbox.read("keys/server.pem")).rejects.toMatchObject({ code: "sandbox-denied" });
    const found = await sandbox.ripgrep(["--no-ignore", "--glob=*.{pem,md}", "--", "canary|A project"]);
    expect(found).toEqual({ code: 0, stdout: "README.md:A project\n", stderr: "", truncated: false });
  });

  testIf(isLinux)("reports a limit", async () => {
    const limited = another("limited", { limits: { processes: 10 } });
    const { ending } = await limited.exec({ command: "for n in $(seq 20); do sleep 600 & done; wait", key: "many" });
    expect(ending).toMatchObject({ kind: "limit", limit: "processes" });
    await limited.close();
  });

  testIf(wall)("shows no secret, and lets nothing outside be changed", async () => {
    const secrets = `env; cat /proc/[0-9]*/environ keys/* vault/* '${site.home}/.ssh/id'`;
    expect(await run(sandbox, `${secrets}; touch inside ../outside '${site.home}/outside'`)).not.toContain("canary");
    expect(["inside", "../outside", "../home/outside"].map((name) => site.exists(name))).toEqual([true, false, false]);
  });

  testIf(wall)("reaches the proxy, and no other server", async () => {
    const get = (url: string) =>
      `node -e 'fetch("${url}").then((r) => r.text()).then(console.log, () => console.log("refused"))'`;
    expect(await run(sandbox, get(`http://127.0.0.1:${hostPort}/`))).toBe("refused\n");
    expect(await run(sandbox, get("http://example.test/a"))).toBe("proxied http://example.test/a\n\n");
  });

  test("reaches a server that the command itself starts", async () => {
    const script = `require("http").createServer((_, response) => response.end("own")).listen(0, "127.0.0.1", async function () {
      console.log(await (await fetch("http://127.0.0.1:" + this.address().port)).text()); process.exit() })`;
    expect(await run(sandbox, `node -e '${script}'`)).toBe("own\n");
  });

  testIf(wall)("commits as the user, and keeps git's hooks and config out of reach", async () => {
    await run(sandbox, "git commit -q --allow-empty -m Inside");
    expect(site.shell("git log -1 --format='%s %an %ae'")).toBe('Inside Test "T" User test@example.com\n');
    const config = site.read(".git/config");
    await run(
      sandbox,
      `echo x > .git/hooks/pre-commit; git config core.fsmonitor x; echo x >> .git/config
      echo ../new > .git/commondir; mv .git/hooks .git/old; mv .git moved; mkdir -p .perdure; echo {} > .perdure/config.json`,
    );
    expect(site.read(".git/config")).toBe(config);
    expect([site.exists(".git/hooks/pre-commit"), site.exists(".perdure/config.json")]).toEqual([false, false]);
    expect(site.shell('realpath "$(git rev-parse --git-common-dir)"')).toBe(`${site.path(".git")}\n`);
  });

  testIf(wall)("writes nothing when read-only", async () => {
    const reader = another("reader", { mode: "read-only" });
    expect(await run(reader, "cat README.md; touch unwritten")).toContain("A project");
    await expect(reader.write("unwritten", "")).rejects.toMatchObject({ code: "sandbox-denied" });
    expect(site.exists("unwritten")).toBe(false);
    await reader.close();
  });

  testIf(wall && isLinux)("hides a newly denied file before anything is typed into a job", async () => {
    await sandbox.start({ command: "sleep 600", key: "typed" });
    sandbox.takeNotices();
    site.write("typed.pem", "canary-typed\n");
    await sandbox.type("typed", "cat typed.pem\r");
    expect(sandbox.takeNotices()).toMatchObject([{ kind: "rebuilt", text: expect.stringContaining("typed.pem") }]);
  });

  testIf(wall && isLinux)("is rebuilt when it is lost, and says so", async () => {
    sandbox.takeNotices();
    await expect(run(sandbox, "echo > /tmp/gone; kill -9 $PPID; sleep 600")).rejects.toBeInstanceOf(SandboxLost);
    expect(await run(sandbox, "ls /tmp/gone 2>/dev/null; echo back")).toBe("back\n");
    expect(sandbox.takeNotices().map(({ kind }) => kind)).toContain("rebuilt");
  });

  test("leaves no process and no file of its own when it closes", async () => {
    await run(sandbox, escapee("left"));
    await sandbox.close();
    await isStill("left");
    expect([site.exists(".perdure"), site.exists(".git/commondir")]).toEqual([false, false]);
  });
}
