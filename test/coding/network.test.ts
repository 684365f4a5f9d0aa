import { expect, test } from "vitest";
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
  await p.session.approve();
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
