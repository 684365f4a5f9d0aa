import { expect } from "vitest";
import { call, say } from "../support/model-server.ts";
import { PROJECT } from "../support/world.ts";
import { test } from "./fixtures.ts";

test("npm start with no model runs the demo, which counts one mail, and says how to connect one", async ({
  world,
  server,
}) => {
  world.hasRunBefore = false;
  // The scripted server is no Ollama, so one that really runs on this machine is not found.
  world.env.OLLAMA_HOST = server.url;
  const { stdout } = await world.start(process.execPath, `${PROJECT}/scripts/start.mjs`).exits(0);
  expect(stdout).toMatch(/scripted.*SIGKILL.*epoch\.opened.*holds 1 mail.*The sum is 5050.*To connect a model/s);
});

test("doctor tries a model for real, and names what is broken", async ({ world, server }) => {
  world.hasRunBefore = false;
  server.script = ({ results }) => (results[0] ? say(results[0]) : call("get_code"));
  const doctor = () => world.perdure("doctor", "--model", "compatible/mock", "--base-url", server.url);
  expect((await doctor().exits(0)).stdout).toMatch(/ok +model +compatible\/mock called a tool/);
  world.settings('{ "modle": "x" }');
  expect((await doctor().exits(1)).stdout).toMatch(/problem +settings .*config\.json:1.*modle/);
});
