import { Duplex, PassThrough } from "node:stream";
import { expect, test } from "vitest";
import { Channel, serve } from "../../src/daemon/rpc.ts";

/** Sends a value to a server that returns it, and gives the answer with all that crossed the connection. */
async function echo(value: unknown) {
  const [up, down] = [new PassThrough(), new PassThrough()];
  let sent = "";
  serve(Duplex.from({ readable: up, writable: down }), ({ args }) => args[0]);
  const channel = new Channel(Duplex.from({ readable: down, writable: up }));
  for (const stream of [up, down]) stream.on("data", (chunk) => (sent += chunk));
  return { answer: await channel.call({ method: "echo", args: [value] }), sent };
}

test("an answer with a field named signal arrives as it was given", async () => {
  expect((await echo({ signal: "green" })).answer).toEqual({ signal: "green" });
});

test("Unicode's line separators cross escaped, since newer Nodes end a line at them", async () => {
  const { answer, sent } = await echo("one\u2028two\u2029");
  expect(answer).toBe("one\u2028two\u2029");
  expect(sent).not.toMatch(/[\u2028\u2029]/);
});
