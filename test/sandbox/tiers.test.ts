import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { describe } from "vitest";
import { lacks } from "../support/programs.ts";
import { conformance } from "./conformance.ts";
import type { Site } from "./site.ts";

const isLinux = process.platform === "linux";
const image = process.env.PERDURE_TEST_IMAGE;

describe("off", () => conformance(async () => ({ mode: "off" }), { wall: false }));

describe.runIf(isLinux)("bubblewrap", () => conformance(async () => ({ tier: { kind: "bubblewrap" } })));

describe.runIf(process.platform === "darwin")("Seatbelt", () =>
  conformance(async () => ({ tier: { kind: "seatbelt" } })),
);

describe.skipIf(!isLinux || lacks("runsc"))("gVisor", () => conformance(async () => ({ tier: { kind: "gvisor" } })));

// Give an image with Node, bash and git, such as node:20.
describe.runIf(image)("container", () => {
  const { PERDURE_TEST_ENGINE: engine, PERDURE_TEST_RUNTIME: runtime } = process.env;
  conformance(async () => ({ tier: { kind: "container", image: image ?? "", engine, runtime } }));
});

describe.skipIf(!isLinux || lacks("ssh", "/usr/sbin/sshd", "rg"))("SSH", () => {
  conformance(async (site) => ({ tier: { kind: "ssh", host: "test", arguments: ["-F", sshConfig(site)] } }));
});

/** Each connection starts an `sshd` of its own on a pipe, with keys made for this test. */
function sshConfig(site: Site): string {
  const file = (name: string) => join(site.root, "ssh", name);
  const server = [
    `HostKey ${file("host")}`,
    `AuthorizedKeysFile ${file("user.pub")}`,
    "StrictModes no",
    "UsePAM no",
    "PasswordAuthentication no",
    `SetEnv HOME=${site.home} "PATH=${process.env.PATH}"`,
  ];
  const client = [
    `ProxyCommand /usr/sbin/sshd -i -f ${file("server")}`,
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
  return file("client");
}
