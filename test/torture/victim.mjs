// A process that takes new jobs, and carries on old ones, until it is killed. It prints each job that it
// acknowledges, and a plus for each event.
import { open } from "../../dist/index.js";
import worker from "./agents.mjs";

const [store, ...jobs] = process.argv.slice(2);
const runtime = await open({ store, agents: [worker] });
await runtime.start({ onError() {} });
runtime.listen(({ type }, { name }) => {
  console.log("+");
  if (type !== "call.finished" || !name.startsWith("compaction")) return;
  runtime
    .attach(name)
    .compact()
    .catch(() => {});
});
for (const job of jobs) {
  const session = runtime.session(worker, job);
  await session.send(`JOB ${job} END`, { id: job });
  console.log(job);
}
