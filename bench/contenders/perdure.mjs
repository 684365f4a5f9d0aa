import { agent, open as openRuntime, tool } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

// Imports are left out of the figures, and Perdure imports SQLite only when it first opens a store.
await (await openRuntime({ store: ":memory:" })).close();

export async function open({ store, result, window }) {
  const runtime = await openRuntime({ store });
  let job;
  const work = tool({
    name: "work",
    description: "Does one piece of work.",
    input: { type: "object", properties: { step: { type: "number" } }, required: ["step"] },
    recovery: "report",
    run: ({ step }) => job.onStep() && result(step),
  });
  const script = ({ purpose, step: replies }) => {
    // A session that is reopened has had one more reply than steps: its answer.
    const step = job.from ? replies - 1 : replies;
    return purpose === "step" && step < job.to ? { calls: [{ name: "work", input: { step } }] } : { text: "Done." };
  };
  const worker = agent({
    name: "worker",
    model: scriptedModel(script, { window }),
    tools: [work],
    limits: { steps: Infinity },
  });
  const drive = (how) => async (name, given) => {
    job = given;
    const { status, error } = await how(runtime.session(worker, name));
    if (status !== "completed") throw new Error(error.message);
  };
  return {
    run: drive((session) => session.run("Work.")),
    resume: drive((session) => session.resume()),
    close: () => runtime.close(),
  };
}
