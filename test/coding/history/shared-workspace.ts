import { onTestFinished } from "vitest";
import { type CodingOptions, codingAgent, type UndoOptions, undo } from "../../../src/coding/index.ts";
import { open } from "../../../src/index.ts";
import { scriptedModel } from "../../../src/testing/index.ts";
import { until, World } from "../../support/world.ts";
import { bash, type Call } from "../project.ts";

/** What happens next in a turn: the model makes a call, or somebody does something while it thinks. */
type Move = Call | (() => unknown);

/** A workspace in which a user and any number of sessions work, each session with a runtime of its own. */
export function sharedWorkspace() {
  const world = new World();
  const home = world.env.PERDURE_HOME as string;
  const closers: (() => Promise<void>)[] = [];
  onTestFinished(async () => {
    for (const close of closers) await close();
    await world.close();
  });

  async function agent(name: string, options: CodingOptions = {}) {
    let queue: Move[] = [];
    const model = scriptedModel(async ({ step }) => {
      for (let move = queue.shift(); move; move = queue.shift()) {
        if (typeof move !== "function") return { calls: [move] };
        await move();
      }
      return { text: "Done.", usage: { inputTokens: 100 * (step + 1), cachedTokens: 0, outputTokens: 1 } };
    });
    const start = async () => {
      const coder = codingAgent({ model, workspace: world.workspace, home, sandbox: "off", ask: "never", ...options });
      const runtime = await open({ store: world.path("../store.db"), agents: [coder] });
      return { runtime, session: runtime.session(coder, name) };
    };
    let current = await start();
    closers.push(() => current.runtime.close());
    const run = (...moves: Move[]) => {
      queue = moves;
      return current.session.run("Go.");
    };
    return {
      run,
      get session() {
        return current.session;
      },
      /** Starts a command that does not end until `finish` is called. */
      async begin(command: string) {
        const flag = world.path(`../${name}.running`);
        const running = run(bash(`${command}; touch ${flag}; while [ -e ${flag} ]; do sleep 0.01; done`));
        await until(() => world.exists(flag));
        return {
          finish() {
            world.shell(`rm ${flag}`);
            return running;
          },
          /** Ends the runtime with no outcome logged and the write interval open, as a kill leaves them. */
          async kill() {
            await current.runtime.close({ grace: 0 });
            await running.catch(() => {});
            world.shell(`rm ${flag}`);
            current = await start();
          },
        };
      },
      async undo(more: UndoOptions = {}) {
        let result = await undo(current.session, { home, ...more });
        // Nobody knows what a command outside a sandbox did before it was cut off.
        for (const { id } of result.waiting) {
          await current.session.resolve(id, { outcome: "done" });
          result = (await current.session.resume()) as typeof result;
        }
        if (!result.output) throw new Error(JSON.stringify(result));
        const kept = Object.fromEntries(result.output.kept.map(({ path, reason }) => [path, reason]));
        return { ...result.output, kept };
      },
    };
  }

  /** Every file's text, by its path. */
  const files = () =>
    Object.fromEntries(
      world
        .shell("find . -name .git -prune -o -type f -print")
        .split("\n")
        .filter(Boolean)
        .map((path) => [path.slice(2), world.read(path)]),
    );
  return { world, home, agent, files };
}
