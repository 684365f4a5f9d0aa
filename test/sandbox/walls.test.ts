import { PassThrough } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { createSandbox, probeSandbox } from "../../src/sandbox/index.ts";
import { installedPrograms } from "../../src/sandbox/programs.ts";
import { Peer } from "../../src/sandbox/protocol/peer.ts";
import { bubblewrapRemedy } from "../../src/sandbox/tiers/bubblewrap.ts";
import { container } from "../../src/sandbox/tiers/container.ts";
import { closedPorts } from "../../src/sandbox/tiers/macos-ports.ts";
import { seatbeltProfile } from "../../src/sandbox/tiers/seatbelt.ts";
import { Site } from "./site.ts";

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
  const profile = seatbeltProfile(areas, "/private/tmp/own", { proxy: 4000 });
  const code = profile.replace(/"(\\.|[^"\\])*"/g, (text) => (text.includes("hooks") ? "HOOKS" : "TEXT"));
  expect(code).toContain("(deny default)");
  expect(code).not.toContain("(allow default)");
  expect(code.split("(").length).toBe(code.split(")").length);
  expect(code.indexOf("(deny file-write* (subpath HOOKS))")).toBeGreaterThan(code.indexOf("(allow file-write* "));
  expect(profile.match(/remote \w+ "[^"]*"/g)).toEqual(['remote tcp "localhost:4000"']);
});

test("a Seatbelt profile closes the ports of the user's servers and of other sandboxes' proxies", () => {
  const netstat = `Active Internet connections (including servers)
Proto Recv-Q Send-Q  Local Address          Foreign Address        (state)
tcp4       0      0  192.168.1.5.50123      192.0.2.1.443          ESTABLISHED
tcp4       0      0  127.0.0.1.47361        *.*                    LISTEN
tcp6       0      0  ::1.5432               *.*                    LISTEN
tcp46      0      0  *.3000                 *.*                    LISTEN`;
  const profile = seatbeltProfile([], "/private/tmp/own", { proxy: 47_361, closed: closedPorts(netstat, 47_361) });
  const rules = [...profile.matchAll(/\((allow|deny) network-outbound \(remote tcp "localhost:(.+?)"/g)];
  const verdict = (port: number) => rules.findLast(([, , named]) => named === "*" || named === String(port))?.[1];
  expect([5432, 3000, 47_360, 47_361, 50_123].map(verdict)).toEqual(["deny", "deny", "deny", "allow", "allow"]);
  expect(closedPorts("", 47_361)).toBeUndefined();
});

test("a Seatbelt profile with no proxy opens no proxy's port", () => {
  const profile = seatbeltProfile([], "/private/tmp/own", { closed: [47_361] });
  expect(profile.match(/allow network-outbound \(remote tcp ".+?"/g)).toEqual([
    'allow network-outbound (remote tcp "localhost:*"',
  ]);
});

test.each([
  ["name=rootless", "--user=0:0"],
  ["name=seccomp", `--user=${process.getuid?.()}:${process.getgid?.()}`],
])("Docker with %s is given %s, and none of the user's proxy settings", async (option, user) => {
  const site = new Site();
  onTestFinished(() => site.remove());
  site.write("../docker", `#!/bin/sh\n[ "$1" = info ] && echo '["${option}"]'`);
  site.shell("chmod +x ../docker");
  const tier = { kind: "container", image: "node", engine: site.path("../docker") } as const;
  const { args } = await container(tier)(site.policy(), await installedPrograms());
  expect(args).toEqual(expect.arrayContaining([user, "--env=HTTPS_PROXY=", "--security-opt=label=disable"]));
});

test("on Windows, a sandbox is refused with the way to WSL", async () => {
  const platform = vi.spyOn(process, "platform", "get").mockReturnValue("win32");
  onTestFinished(() => platform.mockRestore());
  expect(() => createSandbox({ mode: "off", workspace: "C:\\work", directory: "C:\\own" })).toThrow("wsl --install");
  expect(await probeSandbox()).toMatchObject({ ok: false, problem: { message: expect.stringContaining("WSL") } });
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
