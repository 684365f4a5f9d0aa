import { spawn } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, vi } from "vitest";
import { freePort } from "../../src/cluster/local-postgres.ts";
import { lacks } from "../support/programs.ts";
import { conformance } from "./conformance.ts";
import { preparePodman } from "./podman.ts";
import type { Site } from "./site.ts";

const { PERDURE_TEST_IMAGE: image, PERDURE_TEST_ENGINE: engine, PERDURE_TEST_RUNTIME: runtime } = process.env;

describe("off", () => conformance(async () => ({ mode: "off" }), { wall: false }));

// A tier that cannot exist on this system is no skip, but it is named all the same.
if (process.platform === "linux") {
  console.log("Not run here: the Seatbelt tier, which needs macOS.");
  describe("bubblewrap", () => conformance(async () => ({ tier: { kind: "bubblewrap" } })));
  describe.skipIf(lacks("runsc"))("gVisor (needs runsc)", () =>
    conformance(async () => ({ tier: { kind: "gvisor" } })),
  );
  describe.skipIf(lacks("ssh", "/usr/sbin/sshd", "rg"))("SSH (needs ssh, sshd and rg)", overSsh);
  describe.skipIf(lacks("podman", "runc"))("container (needs podman and runc)", () =>
    conformance(async (site) => ({ tier: preparePodman(site) })),
  );
} else {
  console.log("Not run here: the bubblewrap, gVisor, SSH and Podman tiers, which need Linux.");
  describe("Seatbelt", () => conformance(async () => ({ tier: { kind: "seatbelt" } })));
}

// Give an image with Node, bash and git, such as node:20.
if (image) describe(image, () => conformance(async () => ({ tier: { kind: "container", image, engine, runtime } })));

function overSsh(): void {
  let sshd: Awaited<ReturnType<typeof startSshd>> | undefined;
  afterAll(() => void sshd?.process.kill());
  conformance(async (site) => {
    sshd = await startSshd(site);
    return { tier: { kind: "ssh", host: "test", arguments: ["-F", sshd.clientConfig] } };
  });
}

/** An `sshd` on a loopback port, with keys made for this test. */
async function startSshd(site: Site) {
  const port = await freePort();
  const file = (name: string) => join(site.root, "ssh", name);
  const server = [
    `ListenAddress 127.0.0.1:${port}`,
    "PidFile none",
    `HostKey ${file("host")}`,
    `AuthorizedKeysFile ${file("user.pub")}`,
    "StrictModes no",
    "UsePAM no",
    "PasswordAuthentication no",
    `SetEnv HOME=${site.home} "PATH=${process.env.PATH}"`,
  ];
  const client = [
    "HostName 127.0.0.1",
    `Port ${port}`,
    "HostKeyAlias test",
    `IdentityFile ${file("user")}`,
    "IdentitiesOnly yes",
    "IdentityAgent none",
    `UserKnownHostsFile ${file("known")}`,
  ];
  site.write("../ssh/server", server.join("\n"));
  site.write("../ssh/client", client.join("\n"));
  site.shell(
    `cd ../ssh; for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done; echo "test $(<host.pub)" > known`,
  );
  // Run as root, sshd wants this folder, which its service would make.
  if (process.getuid?.() === 0) mkdirSync("/run/sshd", { recursive: true });
  const sshd = spawn("/usr/sbin/sshd", ["-D", "-e", "-f", file("server")], { stdio: ["ignore", "ignore", "pipe"] });
  let said = "";
  sshd.stderr.on("data", (text) => (said += text));
  await vi.waitFor(() => expect(said).toContain("Server listening"), { timeout: 90_000 });
  return { process: sshd, clientConfig: file("client") };
}
