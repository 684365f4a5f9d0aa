import { PassThrough } from "node:stream";
import { expect, test, vi } from "vitest";
import { Peer } from "../../src/sandbox/protocol/peer.ts";
import { bubblewrapRemedy } from "../../src/sandbox/tiers/bubblewrap.ts";
import { seatbeltProfile } from "../../src/sandbox/tiers/seatbelt.ts";

test("the remedy names AppArmor when that is what forbids namespaces", () => {
  const ubuntu = (name: string) => (name.includes("apparmor_restrict") ? "1" : undefined);
  const remedy = bubblewrapRemedy(
    "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted",
    "/usr/bin/bwrap",
    ubuntu,
  );
  expect(remedy).toMatch(/AppArmor.*profile bwrap \/usr\/bin\/bwrap.*apparmor_parser/);
});

test("a Seatbelt profile denies by default, lets the deeper rule win, and keeps a path a string", () => {
  const workspace = '/Users/a/") (allow default) ("';
  const areas = [
    { path: `${workspace}/.git/hooks`, access: "read" },
    { path: workspace, access: "write" },
  ] as const;
  const profile = seatbeltProfile(areas, "/private/tmp/own", 4000);
  const code = profile.replace(/"(\\.|[^"\\])*"/g, (text) => (text.includes("hooks") ? "HOOKS" : "TEXT"));
  expect(code).toContain("(deny default)");
  expect(code).not.toContain("(allow default)");
  expect(code.split("(").length).toBe(code.split(")").length);
  expect(code.indexOf("(deny file-write* (subpath HOOKS))")).toBeGreaterThan(code.indexOf("(allow file-write* "));
  expect(profile.match(/remote ip "[^"]*"/g)).toEqual(['remote ip "localhost:4000"']);
});

test.each([
  ["is not JSON", "forged\n"],
  ["is not a message", "null\n"],
  ["never ends", "x".repeat(50 * 1024 * 1024)],
])("the owner hangs up on a line that %s", async (_, line) => {
  const [input, onBreak] = [new PassThrough(), vi.fn()];
  new Peer(input, new PassThrough(), {}, onBreak);
  input.write(line);
  await vi.waitFor(() => expect(onBreak).toHaveBeenCalledOnce(), 30_000);
});
