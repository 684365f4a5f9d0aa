// Runs inside the sandbox, and serves its owner's requests over standard input and output.
// When that pipe closes, for whatever reason, it kills all that it started.

import { lstatSync, mkdtempSync, rmdirSync, rmSync, unlinkSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { listeningPorts } from "../protocol/listening.ts";
import type { GitSetup, OwnerMethods, Setup, SupervisorMethods } from "../protocol/methods.ts";
import { Peer } from "../protocol/peer.ts";
import { Tunnels } from "../protocol/tunnels.ts";
import { SIGNER } from "../tiers/launch.ts";
import { Commands } from "./commands.ts";
import { commandEnvironment, withImageVariables } from "./environment.ts";
import { Files } from "./files.ts";
import { placeGitSetup, serveSigning } from "./git.ts";
import { PrivateHome } from "./home.ts";
import { HostPorts } from "./host-ports.ts";
import { Receipts } from "./receipts.ts";
import { Searches } from "./searches.ts";

// A command's `pkill node` should miss the supervisor, and SIGUSR1 should not open Node's debugger in it.
process.title = "perdure-sandbox";
process.on("SIGUSR1", () => {});

let receipts: Receipts;
let commands: Commands;
let files: Files;
let searches: Searches;
let setGit: (git: GitSetup) => void;
let home: PrivateHome | undefined;
let hostPorts: HostPorts | undefined;
let ownScratch: string | undefined;

const tunnels: Tunnels = new Tunnels(
  () => owner,
  (port) => connect({ host: "localhost", port, autoSelectFamily: true, allowHalfOpen: true, noDelay: true }),
);

async function setUp(setup: Setup | undefined): Promise<void> {
  if (!setup) throw new Error("The supervisor was given no set-up.");
  if (setup.inImage) setup.environment = withImageVariables(setup.environment);
  const scratch = setup.scratch ?? mkdtempSync(join(tmpdir(), "perdure-"));
  if (!setup.scratch) ownScratch = scratch;
  const proxyPort = setup.proxy && (await tunnels.listen(setup.proxy.port ?? 0));
  const environment = commandEnvironment(setup, scratch, proxyPort);
  if (proxyPort) hostPorts = new HostPorts(proxyPort);
  home = setup.home && new PrivateHome(setup.home);
  home?.populate();
  let gitVariables = {};
  setGit = (git) => {
    gitVariables = placeGitSetup(git, scratch, join(dirname(process.argv[1] ?? ""), SIGNER));
  };
  if (setup.git) {
    setGit(setup.git);
    serveSigning(scratch, (request) => owner.request("sign", request));
  }
  receipts = new Receipts(setup.receipts);
  files = new Files(setup.workspace, setup.rules);
  searches = new Searches(setup);
  commands = new Commands({
    ...setup,
    scratch,
    receipts,
    environment: (key) => ({ ...environment(key), ...gitVariables }),
    onOutput: (name, text) => owner.congested || owner.notify("output", { name, text }),
  });
}

async function end(): Promise<void> {
  // The owner may have died before it set anything up.
  searches?.abortAll();
  await commands?.killAll();
  if (ownScratch) rmSync(ownScratch, { recursive: true, force: true });
  process.exit(0);
}

const owner: Peer<OwnerMethods, SupervisorMethods> = new Peer<OwnerMethods, SupervisorMethods>(
  process.stdin,
  process.stdout,
  {
    ...tunnels.handlers,
    setUp,
    ping: () => {},
    setGit: (git) => setGit(git),
    listening: () => listeningPorts()?.filter((port) => !hostPorts?.taken.includes(port)) ?? [],
    start: async (command) => {
      if (command.hostPorts) await hostPorts?.set(command.hostPorts);
      return commands.start(command);
    },
    type: ({ name, text }) => commands.type(name, text),
    wait: async ({ name }) => ({
      ...receipts.read(name, { ending: await commands.ending(name) }),
      inHome: home?.changes(),
    }),
    abort: ({ name }) => {
      searches.abort(name);
      return commands.abort(name);
    },
    receipt: ({ name, from }) =>
      receipts.read(name, { from, ending: commands.isRunning(name) ? { kind: "running" } : undefined }),
    save: ({ name, data }) => receipts.save(name, Buffer.from(data, "base64")),
    rawOutput: ({ name, from, length }) => receipts.raw(name, from, length),
    mask: ({ name, ranges }) => receipts.mask(name, ranges),
    remove: ({ path }) => (lstatSync(path).isDirectory() ? rmdirSync(path) : unlinkSync(path)),
    discard: ({ name }) => receipts.discard(name),
    ripgrep: (search) => searches.run(search),
    stat: ({ path }) => files.stat(path),
    read: ({ path, offset, length }) => files.read(path, offset, length),
    write: ({ data, ...rest }) =>
      files.write({ ...rest, data: Buffer.from(data, "base64"), copy: receipts.copyPath(rest.name) }),
  },
  end,
);

process.stdin.on("close", end);
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, end);
