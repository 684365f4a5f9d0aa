import { spawn } from "node:child_process";
import { fileURLToPath } from "node:url";
import { withoutCredentials } from "../../host/credentials.ts";
import { commandsFor } from "../advice.ts";
import { exit } from "../exit.ts";
import { describeUsage } from "../format.ts";
import { inform, paint, printable } from "../output.ts";
import type { Chat, Leaving } from "./chat.ts";

/** The built command. Every bundled file that holds this line lies one folder below the package's `dist`. */
export const MAIN = fileURLToPath(new URL("../cli/main.js", import.meta.url));

/** Lets go of the session, once the screen is closed, and says how to get back to it. */
export async function letGo(chat: Chat, how: Leaving): Promise<void> {
  const { link, place } = chat;
  const { session, status, driving } = link;
  const next = commandsFor(session.name, place.flags);
  link.close();
  if (how === "background" && (driving || status?.state === "suspended")) {
    await handOver(chat);
    return inform(`The turn goes on in the background. To follow it, run:\n  ${printable(next("attach"))}`);
  }
  await place.runtime.close({ grace: 0 });
  if (!status) return;
  inform(paint("dim", `${session.name} · ${describeUsage(status.usage)}`));
  const lead = driving ? "The turn is paused, with nothing lost. To carry on" : "To come back to it";
  inform(`${lead}, run:\n  ${printable(next("attach"))}`);
}

/** A command dies with the process that runs it, so the step under way is given time to end first. */
async function handOver({ link, place }: Chat): Promise<void> {
  const { baseUrl } = place.flags;
  // A URL with credentials in it is the one flag that a session does not remember.
  const flags = baseUrl && withoutCredentials(baseUrl) !== baseUrl ? ["--base-url", baseUrl] : [];
  const resume = () =>
    spawn(process.execPath, [MAIN, "resume", ...flags, "--", link.session.name], {
      detached: true,
      stdio: "ignore",
      env: { ...process.env, PERDURE_STORE: place.store },
    }).unref();
  const advice = "Letting the step under way end first. You can close this terminal. Ctrl+C cuts the step short.";
  const slow = setTimeout(inform, 500, advice);
  for (const signal of ["SIGINT", "SIGTERM"]) {
    process.once(signal, () => {
      resume();
      void exit(0);
    });
  }
  await place.runtime.close({ grace: "2h" });
  clearTimeout(slow);
  resume();
}
