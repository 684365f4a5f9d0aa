import { expect } from "vitest";
import { call, say, startModelServer, steps } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { test } from "../support/world.ts";

const SERVER_TEST = `const server = require("http").createServer((_, response) => response.end("pong"));
server.listen(0, "127.0.0.1", async () => {
  console.log(await (await fetch("http://127.0.0.1:" + server.address().port)).text());
  process.exit();
});`;
const COMMIT = `git add -A && git commit -qm "$(cat <<'EOF'\nAdd a test\n\n1) It's the first.\nEOF\n)"`;

// The macOS job runs this, so it holds each thing that Seatbelt or Apple's own programs get in the way of.
test.skipIf(process.platform === "linux" && lacks("bwrap", "git"))(
  "a turn in this system's default sandbox uses a temporary folder, a server and git",
  async ({ world }) => {
    world.shell("git init -q");
    const model = await startModelServer(
      steps(
        call("write", { path: "test.cjs", content: SERVER_TEST }),
        call("grep", { pattern: "pong" }),
        call("bash", { command: 'set -e; out=$(mktemp -d)/out; node test.cjs > "$out"; cat "$out"' }),
        call("bash", { command: COMMIT }),
        say("Committed."),
      ),
    );
    const flags = ["-m", "compatible/mock", "--base-url", model.url, "--ask", "never"];
    expect((await world.perdure("run", "Add a test.", ...flags).exits(0)).stdout).toContain("Committed.");
    const results = model.requests.at(-1)?.results ?? [];
    expect(results.slice(1, 3)).toEqual([expect.stringContaining("test.cjs"), expect.stringMatching(/^pong\b/)]);
    expect(results.join("\n")).not.toMatch(/not permitted|xcrun/i);
    expect(world.shell("git log --format=%B --name-only")).toMatch(
      /^Add a test\n\n1\) It's the first\.\n+test\.cjs\n$/,
    );
  },
);
