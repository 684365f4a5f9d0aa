import { expect } from "vitest";
import { test as scene } from "../cli/scene.ts";
import { modelFlags } from "../server/rpc/client.ts";
import { call } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { sees, serving, visit } from "./browser.ts";

const test = scene.skipIf(lacks("chromium"));

test("an answered card keeps its place and shows its outcome, so no click reaches the next", async ({
  world,
  server,
}) => {
  world.settings({ permissions: { ask: ["write"] } });
  server.script = () => call("write", { path: "a", content: "a" });
  const names = ["one", "two", "three"];
  for (const name of names) await world.perdure("run", "Go.", "--session", name, ...modelFlags(server)).exits(3);
  const page = await visit((await serving(world, "console", "--no-open", "--no-run")).link);
  await page.setViewportSize({ width: 1000, height: 1600 });
  await page.getByRole("link", { name: "Inbox 3" }).click();
  const card = (name: string) => page.getByRole("article", { name: `Approval in ${name}` }).first();
  const approve = (name: string) => card(name).getByRole("button", { name: "Approve" });
  const places = () => Promise.all(names.map((name) => card(name).boundingBox()));
  const before = await places();

  await approve("one").dblclick({ delay: 150 });
  await card("one").getByText("You approved this").waitFor();
  await world.perdure("deny", "two").exits(3);
  await sees(page, "Answered elsewhere");
  expect(await places()).toEqual(before);
  expect(await Promise.all(names.map((name) => approve(name).isEnabled()))).toEqual([false, false, true]);
  expect((await world.perdure("log", "three").exits(0)).stdout).not.toContain("wait.answered");
});
