// A user's first program, which .ci/installs runs against each install.

import assert from "node:assert/strict";
import { agent, open, tool } from "perdure";
import { codingAgent } from "perdure/coding";
import { scriptedModel } from "perdure/testing";

const greet = tool({ name: "greet", description: "Greets.", input: { type: "object" }, run: () => "Hello." });
const model = scriptedModel(({ step }) => (step === 0 ? { calls: [{ name: "greet", input: {} }] } : { text: "Done." }));
const runtime = await open({ store: "agents.db" });
const result = await runtime.session(agent({ name: "greeter", model, tools: [greet] }), "first").run("Greet me.");
await runtime.close();

assert.equal(result.text, "Done.");
assert.ok(codingAgent({ model }).tools.some(({ name }) => name === "bash"));
console.log("The library runs.");
