import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { tool } from "../../src/index.ts";
import { bash, call, project, service } from "./project.ts";

/** Stands for a package manager, which is known by its name. */
const npm = bash("npm() { sh fetch.sh; }; npm install");
const web = tool({ name: "web", description: "", readOnly: true, traits: { untrusted: true }, run: () => "a page" });

async function installing(options: Parameters<typeof project>[0] = {}) {
  const [p, registry] = [await project({ tools: [web], ...options }), await service()];
  p.write("fetch.sh", registry.curl);
  return { p, registry };
}

test("a new host is refused at once, and one approval after a restart serves the session", async () => {
  const { p, registry } = await installing();
  const { waiting } = await p.run(npm, npm, npm);
  expect(waiting).toMatchObject([{ kind: "approval", input: { hosts: [registry.host] } }]);
  expect((await p.results())[0]?.text).toContain(`refused ${registry.host}`);
  expect(registry.hits).toEqual([]);

  await p.restart();
  await p.session.approve(undefined, { scope: "session" });
  expect((await p.session.resume()).status).toBe("completed");
  expect(registry.hits).toHaveLength(2);
  expect((await p.notes()).at(-1)).toContain(`Network: ${registry.host}`);
  expect((await p.events("record")).filter(({ data }) => data.namespace === "connection")).toHaveLength(2);
});

test("a host that was denied is not asked about again in that turn", async () => {
  const { p, registry } = await installing();
  await p.run(npm, npm);
  await p.session.deny();
  expect((await p.session.resume()).status).toBe("completed");
  expect((await p.results())[1]?.text).toMatch(/has not allowed/);
  expect(registry.hits).toEqual([]);
});

test("taint narrows the network to the settings' hosts, and an approval then lasts for one command", async () => {
  const listed = await service();
  const { p, registry } = await installing({ settings: { sandbox: { network: { allow: [listed.host] } } } });
  await p.run(npm, call("web", {}), bash(listed.curl), npm, npm, npm);
  await p.session.approve();
  expect((await p.session.resume()).waiting[0]?.reason).toMatch(/untrusted content \(from .*web/);
  expect([listed.hits.length, registry.hits.length]).toEqual([1, 0]);
  await p.session.approve();
  expect((await p.session.resume()).status).toBe("waiting");
  expect(registry.hits).toHaveLength(1);
});

test("what a command fetches is untrusted", async () => {
  const [p, site] = [await project(), await service()];
  await p.run(bash(site.curl), bash(site.curl), bash(site.curl));
  await p.session.approve();
  expect((await p.session.resume()).waiting[0]?.reason).toContain("untrusted content (from 127.0.0.1)");
  expect(site.hits).toHaveLength(1);
});

/** Follows the session as a terminal does, and gives each question to `answer`. */
async function attend(p: Awaited<ReturnType<typeof project>>, answer: (id: string) => Promise<unknown>) {
  await p.run();
  const [left, asked] = [new AbortController(), [] as string[]];
  onTestFinished(() => left.abort());
  const events = p.session.events({ follow: true, attended: true, signal: left.signal });
  await events.next();
  void (async () => {
    for await (const event of events) {
      if (event.type !== "wait.opened") continue;
      asked.push(event.data.reason ?? "");
      await answer(`w${event.seq}`);
    }
  })().catch(() => {});
  return asked;
}

test("where a user is present, a connection to their own port waits for one answer", async () => {
  const [p, site, other] = [await project(), await service(), await service()];
  const answers = [
    (id: string) => p.session.approve(id),
    (id: string) => p.session.approve(id, { scope: "session" }),
    (id: string) => p.session.deny(id),
  ];
  const asked = await attend(p, async (id) => answers.shift()?.(id));
  p.write("fetch.sh", `${site.curl} & ${site.curl}; wait`);
  const plain = bash(`curl -sS http://${site.host}/`);
  const texts = await p.texts(npm, plain, plain, bash(`curl -sS ${other.host}`));
  expect(texts).toEqual(["hellohello", "hello", "hello", expect.stringContaining("has not allowed")]);
  expect([asked.length, other.hits]).toEqual([3, []]);
});

test("a client that finds nothing at one of the user's ports brings the question, and a job's own port is shown", async () => {
  const [p, site] = [await project(), await service()];
  const client = bash(`node -e 'fetch("http://${site.host}").then((r) => r.text()).then(console.log)'`);
  expect((await p.run(client, client)).waiting).toMatchObject([{ input: { hosts: [site.host] } }]);
  await p.session.approve();
  await p.session.resume();
  expect((await p.results())[1]?.text).toBe("hello");

  const serve = bash(`node -e 'http.createServer((_, r) => r.end("own")).listen(3210)'`, { background: true });
  await p.run(serve, bash("until curl -s localhost:3210; do sleep 0.05; done"));
  expect(p.notices).toContainEqual(expect.stringContaining("/open 3210"));
});

test("the user's registry works, and its token goes only on downloads, after one question", async () => {
  const seen: string[] = [];
  const registry = createServer(({ method, url, headers }, response) => {
    seen.push(`${method} ${url} ${headers.authorization}`);
    response.end(
      JSON.stringify({ name: "pump", "dist-tags": { latest: "2.1.0" }, versions: { "2.1.0": { version: "2.1.0" } } }),
    );
  });
  await once(registry.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void registry.close().closeAllConnections());
  const place = `//127.0.0.1:${(registry.address() as AddressInfo).port}/npm/`;
  const p = await project();
  p.write("../home/.npmrc", `\uFEFF@shop:registry=http:${place}\r\n${place}:_authToken=canary-token\r\n`);
  vi.stubEnv("HOME", p.path("../home"));
  vi.stubEnv("npm_config_userconfig", undefined);
  onTestFinished(() => void vi.unstubAllEnvs());
  await p.restart();
  const asked = await attend(p, (id) => p.session.approve(id, { scope: "session" }));
  const others = `curl -s -X PUT http:${place}a; curl -s --path-as-is http:${place}../b; env; cat ~/.npmrc`;
  const texts = await p.texts(bash("npm view @shop/pump version"), bash(`{ ${others}; } > seen`));
  expect([texts[0], asked]).toEqual(["2.1.0", [expect.stringContaining("token from ~/.npmrc")]]);
  expect(seen).toEqual([
    "GET /npm/@shop%2fpump Bearer canary-token",
    "PUT /npm/a undefined",
    "GET /npm/../b undefined",
  ]);
  expect(p.read("seen")).not.toContain("canary");
});
