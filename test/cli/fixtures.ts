import { type ModelServer, startModelServer } from "../support/model-server.ts";
import { test as base, type Running, type World } from "../support/world.ts";

interface Fixtures {
  server: ModelServer;
  /** `perdure run` on the session `s`, against the server. */
  run(prompt?: string, ...flags: string[]): Running;
}

export const test = base.extend<Fixtures>({
  // biome-ignore lint/correctness/noEmptyPattern: Vitest reads a fixture's needs from this pattern
  server: async ({}, use) => {
    const server = await startModelServer();
    await use(server);
    server.close();
  },
  run: ({ world, server }, use) =>
    use((prompt = "Do the job.", ...flags) =>
      world.perdure("run", prompt, "--session", "s", "--model", "compatible/mock", "--base-url", server.url, ...flags),
    ),
});

/** The flags for an agent with one tool, `act`, whose options are given as source. `mark` notes an effect. */
export function agentWith(world: World, options: string): string[] {
  const source = `
    import { appendFileSync } from "node:fs";
    import { agent, tool } from "perdure";
    const mark = (word) => appendFileSync("effects", word + "\\n");
    export default agent({ name: "own", tools: [tool({ name: "act", description: "Acts.", ${options} })] });`;
  return ["--agent", world.module(source)];
}

/** Pastes into a shell the first command that the output offers with this text. */
export function paste(world: World, output: string, text: string): Running {
  const line = output.split("\n").find((one) => one.trim().startsWith("perdure ") && one.includes(text));
  return world.start(
    "sh",
    "-c",
    `perdure() { node ../app/node_modules/perdure/dist/cli/perdure.cjs "$@"; }\n${line ?? "exit 99"}`,
  );
}

export const never = () => new Promise<never>(() => {});
