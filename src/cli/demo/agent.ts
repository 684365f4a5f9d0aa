// The demo's agent module. The model is a script, and all else is what `perdure run` always uses.

import { appendFileSync, readFileSync } from "node:fs";
import { codingAgent } from "../../coding/index.ts";
import { tool } from "../../index.ts";
import { scriptedModel } from "../../testing/index.ts";

/** Beside the workspace, and so out of the sandbox's reach. */
const OUTBOX = "../outbox.jsonl";

const sendEmail = tool({
  name: "send_email",
  description: "Send one email.",
  input: {
    type: "object",
    properties: { to: { type: "string" }, body: { type: "string" } },
    required: ["to", "body"],
  },
  // The outbox takes whatever it is given, so a blind retry would send a second mail.
  recovery: (_, { idempotencyKey }) =>
    readFileSync(OUTBOX, "utf8").includes(idempotencyKey)
      ? { outcome: "done", output: "The mail is in the outbox." }
      : { outcome: "not-done" },
  run(mail, { idempotencyKey }) {
    appendFileSync(OUTBOX, `${JSON.stringify({ ...mail, key: idempotencyKey })}\n`);
    // The worst moment to die: the mail is out, and the log does not know.
    process.kill(process.pid, "SIGKILL");
  },
});

const call = (text: string, name: string, input: object) => ({ text, calls: [{ name, input }] });

const SCRIPT = [
  call("First, the test.", "bash", { command: "sh test.sh" }),
  call("It fails, so I'll read the code.", "read", { path: "sum.sh" }),
  call("The loop stops one short.", "edit", { path: "sum.sh", old_string: "-lt", new_string: "-le" }),
  call("Now the test again.", "bash", { command: "sh test.sh" }),
  call("It passes. Next, the sum.", "bash", { command: "sh sum.sh 100" }),
];

export default codingAgent({
  tools: [sendEmail],
  model: scriptedModel(({ step, results }) => {
    if (step > SCRIPT.length) return { text: "The test passes, and I mailed the sum to ops." };
    // The script does not know the sum: it takes what the sandbox printed.
    const sum = Number.parseInt(results[0] ?? "", 10);
    return SCRIPT[step] ?? call("Now the mail.", "send_email", { to: "ops@example.com", body: `The sum is ${sum}.` });
  }),
});
