import { randomBytes } from "node:crypto";
import { type Command, InvalidArgumentError, Option } from "commander";
import { messageOf } from "../../core/errors.ts";
import { launchAgent, relaunch } from "../../host/launch.ts";
import { Launcher } from "../../host/launcher.ts";
import { userRetention } from "../../settings/retention.ts";
import { existing, isHttpUrl, type LaunchFlags, repeatable, upTo, withLaunchFlags, withStoreFlags } from "../flags.ts";
import { inform, print, printJson, warn } from "../output.ts";
import { loadServerModule } from "../server-module.ts";
import { startTelemetry } from "../sessions.ts";
import { stopSignal } from "../signals.ts";
import { storeLocation } from "../with-store.ts";

interface Flags extends LaunchFlags {
  port: number;
  host: string;
  allowHost?: string[];
  allowOrigin?: string[];
  concurrency?: number;
  run: boolean;
  config?: string;
}

const SHORT_TOKEN = 16;

export default (command: Command) =>
  withLaunchFlags(withStoreFlags(command))
    .description("Serve sessions over HTTP and WebSocket, and run them")
    .addOption(new Option("-p, --port <n>", "the port, or 0 for any free one").argParser(upTo(65_535)).default(7373))
    .option("--host <address>", "the address to listen on", "127.0.0.1")
    .option("--allow-host <name>", "a name that the server is reached by (repeatable)", repeatable(String))
    .option("--allow-origin <url>", "a site whose pages may call it (repeatable)", repeatable(origin))
    .option("--concurrency <n>", "how many sessions run at once (default: 1000)", upTo(1_000_000))
    .option("--no-run", "run no session, and leave that to workers on the same store")
    .option("--config <module>", "a module with webhooks, an identity provider or credentials", existing("file"))
    .action(serve);

async function serve(flags: Flags): Promise<void> {
  const store = storeLocation(flags);
  // A user's module expects to be in its workspace.
  if (flags.cwd) process.chdir(flags.cwd);
  // Builds the agent now, so that bad flags are reported at start-up and not to the first caller.
  const { warnings } = await launchAgent(relaunch(undefined, flags), { store });
  for (const warning of warnings) warn(warning);
  if (flags.sandbox === "off") warn("With no sandbox, whoever may send a message can reach all that you can.");
  const given = process.env.PERDURE_TOKEN?.trim();
  if (given && given.length < SHORT_TOKEN) warn("PERDURE_TOKEN is short enough to guess. Unset it to have one made.");
  const token = given || randomBytes(32).toString("base64url");
  const config = flags.config ? await loadServerModule(flags.config) : {};

  const { createServer } = await import("../../server/server.ts");
  const stopped = stopSignal();
  const server = await createServer({
    retention: userRetention(),
    ...config,
    store,
    token,
    source: new Launcher({ store, defaults: flags }),
    hosts: [flags.host, ...(flags.allowHost ?? [])],
    origins: flags.allowOrigin,
    concurrency: flags.run ? flags.concurrency : 0,
    onError: (error, session) => warn(`${session ? `${session.tenant}/${session.name}: ` : ""}${messageOf(error)}`),
  });
  try {
    await startTelemetry(server.runtime);
    const url = await server.listen(flags);
    if (flags.json) await printJson({ type: "listening", url, token: given ? undefined : token });
    else
      await print(
        given ? `Listening on ${url}` : `Listening on ${url}\nToken: ${token}\nConsole: ${url}/#token=${token}`,
      );
    await stopped;
    inform("Closing. Unfinished turns resume at the next start.");
  } finally {
    await server.close();
  }
}

function origin(text: string): string {
  if (isHttpUrl(text)) return new URL(text).origin;
  throw new InvalidArgumentError("Give a site's origin, as in https://app.example.com.");
}
