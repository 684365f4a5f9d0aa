import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Command } from "commander";
import { PerdureError } from "../../core/errors.ts";
import { MAIN } from "../../daemon/address.ts";
import { configuredModel, HOW_TO_CONNECT } from "../../host/models.ts";
import { probeSandbox } from "../../sandbox/index.ts";
import { loadSettings } from "../../settings/load.ts";
import { commandLine } from "../command-line.ts";
import { pluralise } from "../format.ts";
import { paint, print } from "../output.ts";

const AGENT = fileURLToPath(new URL("../demo/agent.js", import.meta.url));
const TASK = "Fix the failing test, sum 1 to 100, and mail the sum to ops.";

const FILES = {
  "outbox.jsonl": "",
  "project/sum.sh": 'n=1 sum=0\nwhile [ $n -lt "$1" ]; do sum=$((sum + n)) n=$((n + 1)); done\necho $sum\n',
  "project/test.sh":
    'got=$(sh sum.sh 4)\n[ "$got" = 10 ] && echo PASS && exit\necho "FAIL: 1 to 4 gave $got, not 10"\nexit 1\n',
};

export default (command: Command) =>
  command
    .description("Watch an agent survive kill -9 (needs no API key)")
    .option("--console", "show the web console instead, filled with sample sessions")
    .option("--no-open", "with --console, only print the link")
    .action(async (flags: { console?: boolean; open: boolean }) => {
      if (flags.console) return (await import("../demo/console.ts")).demoConsole(flags);
      const sandbox = await probeSandbox();
      if (!sandbox.ok) throw new PerdureError(sandbox.problem.code, sandbox.problem.message);
      const root = realpathSync(mkdtempSync(join(tmpdir(), "perdure-demo-")));
      process.on("exit", () => rmSync(root, { recursive: true, force: true }));
      mkdirSync(join(root, "project"));
      for (const [name, text] of Object.entries(FILES)) writeFileSync(join(root, name), text);

      await print("The model in this demo is scripted, so it needs no key.");
      await print(`All else is real: the ${sandbox.tier} sandbox, the files, the log, the processes and the kill.`);
      await tour(root);
      if (!(await hasModel())) await print(`\n${HOW_TO_CONNECT}`);
      await print(`\nThen, in a project of your own: ${commandLine(["run", "Fix the failing test"])}`);
    });

/** `npm start` asks this too, to choose between the demo and the terminal interface. */
export async function hasModel(): Promise<boolean> {
  return (await configuredModel(loadSettings().settings)) !== undefined;
}

async function tour(root: string): Promise<void> {
  const heading = (text: string) => print(`\n${paint("bold", text, process.stdout)}`);
  const mails = () => readFileSync(join(root, "outbox.jsonl"), "utf8").split("\n").filter(Boolean);

  await heading(`1. The task: ${TASK}`);
  const killed = await perdure(root, "SIGKILL", ["run", TASK, "--session", "demo", "--agent", AGENT]);
  await heading(`2. Process ${killed} got SIGKILL just after the send, before it could write that down.`);
  await print(
    `The outbox holds ${pluralise(mails().length, "mail")}. A new process resumes it, with: perdure resume demo`,
  );
  await perdure(root, 0, ["resume", "demo"]);
  await heading("3. The log is all that the new process had to go on. This is its end, from: perdure log demo");
  const log = execFileSync(process.execPath, [MAIN, "log", "demo"], { ...placeIn(root), encoding: "utf8" }).split("\n");
  const fromSend = log.slice(log.findIndex((line) => line.includes("send_email")));
  await print(fromSend.filter((line) => line && !line.includes(" record ")).join("\n"));
  await heading(`4. The outbox holds ${pluralise(mails().length, "mail")}.`);
  for (const { to, body } of mails().map((line) => JSON.parse(line))) await print(`To ${to}: ${body}`);
  if (mails().length !== 1) throw wentWrong("exactly one mail should have been sent");
}

const placeIn = (root: string) => ({
  cwd: join(root, "project"),
  env: { ...process.env, PERDURE_HOME: join(root, "home"), PERDURE_STORE: undefined },
});

/** Runs the real command in a temporary home, checks how it ended, and returns its process id. */
async function perdure(root: string, expected: number | "SIGKILL", args: string[]): Promise<number | undefined> {
  const child = spawn(process.execPath, [MAIN, ...args], { ...placeIn(root), stdio: ["ignore", 1, 2] });
  const [code, signal] = await once(child, "exit");
  if ((signal ?? code) !== expected) throw wentWrong(`perdure ${args[0]} ended with ${signal ?? code}`);
  return child.pid;
}

const wentWrong = (reason: string) =>
  new PerdureError(
    "unexpected",
    `The demo went wrong: ${reason}. To check this machine, run: ${commandLine(["doctor"])}`,
  );
