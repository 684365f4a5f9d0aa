import { expect } from "vitest";
import { connect } from "../../src/client/index.ts";
import { test } from "../cli/fixtures.ts";
import { call, say, steps } from "../support/model-server.ts";
import { until } from "../support/world.ts";
import { modelFlags } from "./rpc/client.ts";

test("a tenant gets nothing of the operator's, and nothing of a session that it deleted", async ({ world, server }) => {
  const frontMatter = "---\nname: personal\ndescription: personal\n---\npersonal\n";
  world.write("../home/CLAUDE.md", "A personal habit.\n");
  world.write("../home/.agents/skills/personal/SKILL.md", frontMatter);
  world.write("../home/.agents/agents/personal.md", frontMatter);
  world.settings({
    sandbox: { env: { OWN: "personal" } },
    mcpServers: { own: { command: "touch", args: ["started"] } },
  });
  const command = "env; ls; echo canary > made; echo ran";
  server.script = steps(call("bash", { command }), say("Done."));
  const serving = world.perdure("serve", "--port", "0", ...modelFlags(server));
  const url = await until(() => /http:\/\/\S+?:\d+/.exec(serving.output.stdout)?.[0]);
  const created = await world.perdure("token", "create", "--tenant", "acme", "--user", "u").exits(0);
  const session = connect({ url, token: /\S{30,}/.exec(created.stdout)?.[0] ?? "" }).session("s");

  expect((await session.run("Feed the canary.")).text).toBe("Done.");
  const sent = JSON.stringify(server.requests.at(-1)?.body);
  expect(sent).toContain("\\nran");
  expect(sent).not.toMatch(/personal|\\nstarted/);

  expect(await session.delete()).toEqual({ deleted: ["s"], kept: [] });
  expect(world.shell(`grep -rlai canary "$PERDURE_HOME" --exclude-dir=compiled; find "$PERDURE_HOME" -name made`)).toBe(
    "",
  );
  await expect(session.status()).rejects.toMatchObject({ status: 404 });
});
