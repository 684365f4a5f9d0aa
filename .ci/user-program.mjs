// A user's program, which .ci/installs runs against each install. It reaches each entry point, and each library that is
// loaded late.

import assert from "node:assert/strict";
import { agent, codeMode, open, tool } from "perdure";
import { connect } from "perdure/client";
import { startWorker } from "perdure/cluster";
import { codingAgent } from "perdure/coding";
import { connectMcp } from "perdure/mcp";
import { usage } from "perdure/observe";
import { createServer } from "perdure/server";
import { scriptedModel } from "perdure/testing";

/** A model that makes one call, and answers with its result. @param {string} name @param {object} input */
const calling = (name, input) =>
  scriptedModel(({ step, results }) => (step === 0 ? { calls: [{ name, input }] } : { text: results[0] }));

const greet = tool({ name: "greet", description: "Greets.", input: { type: "object" }, run: () => "Hello." });
const greeter = agent({ name: "greeter", model: calling("greet", {}), tools: [greet] });
const scripted = codeMode({ tools: [greet] });
const scripter = agent({ name: "scripter", model: calling("run_code", { code: "return 6 * 7" }), ...scripted });
const coder = codingAgent({ model: calling("grep", { pattern: "private", path: "package.json" }) });

const runtime = await open({ store: "agents.db" });
assert.equal((await runtime.session(greeter, "first").run("Greet me.")).text, "Hello.");
assert.match((await runtime.session(scripter, "second").run("Multiply.")).text, /42/);
assert.match((await runtime.session(coder, "third").run("Search.")).text, /package.json:\d+:.*"private"/);
await runtime.session(greeter, "first").schedule("daily", "Again.", { cron: "0 9 * * *" });
assert.ok((await usage(runtime, {})).total.requests >= 6);
await runtime.close();

const token = crypto.randomUUID();
const server = await createServer({ store: ":memory:", agents: [greeter], token });
const client = connect({ url: await server.listen({ port: 0 }), token });
assert.equal((await client.session("remote").run("Greet me.")).text, "Hello.");
await server.close();

await (await connectMcp({})).close();
assert.equal(typeof startWorker, "function");
console.log("The library runs.");
