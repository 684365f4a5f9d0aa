// A user's agent works in the current directory, and a process has only one. So each trial runs in its own process.

import { fork } from "node:child_process";
import { once } from "node:events";
import { PerdureError, type Problem } from "../../core/errors.ts";
import type { Result } from "../../core/result.ts";
import { type Launch, launchAgent } from "../../host/launch.ts";
import { type Play, playTrial } from "../../observe/evals/trial.ts";
import { EXIT, problemOf } from "../exit.ts";
import { withRuntime } from "../sessions.ts";

interface TrialRequest {
  play: Play;
  launch: Launch;
  store: string;
}

type TrialResponse = { result: Result } | { problem: Problem };

export async function runTrialInSubprocess(request: TrialRequest): Promise<Result> {
  if (request.store === ":memory:")
    throw new PerdureError("invalid-store", "Trials share the store. Give --store a file.");
  const child = fork(process.argv[1] ?? "", ["eval", "play"], { stdio: ["ignore", 2, 2, "ipc"] });
  let answer: TrialResponse | undefined;
  child.on("message", (message: TrialResponse | "ready") => {
    if (message === "ready") child.send(request);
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

export async function serveTrial(): Promise<void> {
  const send = (message: TrialResponse | "ready") => new Promise((resolve) => process.send?.(message, resolve));
  if (!process.send) throw new PerdureError("invalid-command", "This is a part of perdure eval. Run that instead.");
  // The eval was killed. The trial stops with it, and the next run resumes both.
  process.on("disconnect", () => process.exit(EXIT.terminated));
  const [[request]] = await Promise.all([once(process, "message"), send("ready")]);
  const { play, launch, store }: TrialRequest = request;
  try {
    process.chdir(play.workspace);
    const { agent, options } = await launchAgent({ ...launch, cwd: play.workspace }, { store });
    await send({ result: await withRuntime({ store }, (runtime) => playTrial(runtime, agent, play, options)) });
  } catch (error) {
    await send({ problem: problemOf(error) });
  }
}
