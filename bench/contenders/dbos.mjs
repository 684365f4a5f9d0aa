// The least that an agent can be on DBOS: a bare loop in one workflow, with the model and the tool as a step each.
import { DBOS } from "@dbos-inc/dbos-sdk";

export async function open({ store, result }) {
  let job;
  const ask = async (step) => (step < job.to ? { name: "work", input: { step } } : null);
  const loop = DBOS.registerWorkflow(
    async () => {
      const messages = [];
      for (let step = 0; ; step++) {
        const call = await DBOS.runStep(() => ask(step), { name: "model" });
        if (!call) return "Done.";
        messages.push(call, await DBOS.runStep(async () => job.onStep() && result(step), { name: "work" }));
      }
    },
    { name: "loop" },
  );
  DBOS.setConfig({ name: "bench", systemDatabaseUrl: store, runAdminServer: false, logLevel: "error" });
  await DBOS.launch();
  return {
    async run(name, given) {
      job = given;
      await (await DBOS.startWorkflow(loop, { workflowID: name })()).getResult();
    },
    close: () => DBOS.shutdown(),
  };
}
