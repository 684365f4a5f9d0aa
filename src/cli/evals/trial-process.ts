// A user's agent works in the current directory, and a process has only one. So each trial is played by its own.

import { fork } from "node:child_process";
import { once } from "node:events";
import { PerdureError, type Problem } from "../../core/errors.ts";
import type { Result } from "../../core/result.ts";
import { type Launch, launchAgent } from "../../host/launch.ts";
import { type Play, playTrial } from "../../observe/evals/trial.ts";
import { EXIT, problemOf } from "../exit.ts";
import { withRuntime } from "../sessions.ts";

interface Order {
  play: Play;
  launch: Launch;
  store: string;
}

type Answer = { result: Result } | { problem: Problem };

export async function playElsewhere(order: Order): Promise<Result> {
  if (order.store === ":memory:")
    throw new PerdureError("invalid-store", "Trials share the store. Give --store a file.");
  const child = fork(process.argv[1] ?? "", ["eval", "play"], { stdio: ["ignore", 2, 2, "ipc"] });
  let answer: Answer | undefined;
  child.on("message", (message: Answer | "ready") => {
    if (message === "ready") child.send(order);
    else answer = message;
  });
  const [code, signal] = await once(child, "close");
  if (answer && "result" in answer) return answer.result;
  const problem = answer?.problem ?? {
    code: "trial-lost",
    message: `Its process ended with ${signal ?? `exit code ${code}`}.`,
  };
  throw new PerdureError(problem.code, problem.message);
}

export async function servePlay(): Promise<void> {
  const send = (message: Answer | "ready") => new Promise((resolve) => process.send?.(message, resolve));
  if (!process.send) throw new PerdureError("invalid-command", "This is a part of perdure eval. Run that instead.");
  // The run was killed. The trial stops with it, and the next run carries both on.
  process.on("disconnect", () => process.exit(EXIT.terminated));
  const [[order]] = await Promise.all([once(process, "message"), send("ready")]);
  const { play, launch, store }: Order = order;
  try {
    process.chdir(play.workspace);
    const { agent, options } = await launchAgent({ ...launch, cwd: play.workspace }, { store });
    await send({ result: await withRuntime({ store }, (runtime) => playTrial(runtime, agent, play, options)) });
  } catch (error) {
    await send({ problem: problemOf(error) });
  }
}
