// A process that takes new jobs, and carries on old ones, until it is killed. It prints each job that it acknowledges.
import { setTimeout as pause } from "node:timers/promises";
import { open } from "../../dist/index.js";
import worker from "./agents.mjs";

const [store, ...jobs] = process.argv.slice(2);
const runtime = await open({ store, agents: [worker] });
await runtime.start({ onError() {} });
console.log("ready");
for (const job of jobs) {
  const session = runtime.session(worker, job);
  await session.send(`JOB ${job} END`, { id: job });
  console.log(job);
  if (job.startsWith("compaction")) void pause(15).then(() => session.compact().catch(() => {}));
}
