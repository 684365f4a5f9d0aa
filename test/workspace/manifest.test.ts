import { readdirSync } from "node:fs";
import { expect } from "vitest";
import { lacks } from "../support/programs.ts";
import { test, type World } from "../support/world.ts";

function build(world: World, manifest: object, ...flags: string[]) {
  world.write("manifest.json", `\ufeff// A comment.\r\n${JSON.stringify(manifest)}`);
  return world.perdure("workspace", "build", "manifest.json", "../built", ...flags);
}

const makeSource = (world: World) =>
  world.shell(`git init -q app; cd app; echo one > a; ln -s ../../home out; git add .; git commit -qm One; git tag v1
    echo two > a; git commit -qam Two; git rev-parse v1`);

test.skipIf(lacks("bwrap"))(
  "a manifest builds a workspace, sets it up confined, and names its outputs",
  async ({ world }) => {
    const commit = makeSource(world).trim();
    world.write("data/rows.csv", "1,2\r\n");
    world.write("data/key.pem", "secret");
    world.settings({ permissions: { deny: ["read(*.pem)"] } });
    const manifest = {
      sources: [{ git: "app", ref: "v1" }],
      mounts: [{ from: "data", path: "input" }],
      setup: `mkdir dist; cat a input/* > dist/all; ln -s /etc/passwd dist/link; touch '${world.home}/escaped'; true`,
      outputs: ["dist/"],
    };
    expect((await build(world, manifest, "--json").exits(0)).json.commits).toEqual([commit]);
    expect(["../home/escaped", "../built/input/key.pem"].map((name) => world.exists(name))).toEqual([false, false]);
    await world.perdure("workspace", "outputs", "manifest.json", "../built", "../results").exits(0);
    expect(readdirSync(world.path("../results/dist"))).toEqual(["all"]);
    expect(world.read("../results/dist/all")).toBe("one\n1,2\r\n");
    expect((await build(world, manifest).exits(2)).stderr).toMatch(/already holds something/);
  },
);

test("a manifest reaches neither out of the workspace nor, unless allowed, out of its own folder", async ({
  world,
}) => {
  makeSource(world);
  world.write("data", "x");
  const outer = { mounts: [{ from: "../home/.gitconfig", path: "config" }] };
  const cases: [object, RegExp][] = [
    [{ mounts: [{ from: "data", path: "../x" }] }, /must stay inside/],
    [{ sources: [{ git: "app" }], mounts: [{ from: "data", path: "out/x" }] }, /through the link/],
    [{ sources: [{ git: "ext::touch sprung" }] }, /not allowed/],
    [{ mount: [] }, /manifest.json:2.*mount/],
    [outer, /--allow/],
  ];
  for (const [manifest, message] of cases) expect((await build(world, manifest).exits(2)).stderr).toMatch(message);
  await build(world, outer, "--allow", "../home").exits(0);
  expect(readdirSync(world.path("../built"))).toEqual(["config"]);
});
