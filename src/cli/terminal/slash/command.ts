import { execFile } from "node:child_process";
import { PerdureError } from "../../../core/errors.ts";
import { MAIN } from "../../../daemon/address.ts";
import type { Chat } from "../chat.ts";
import { listing, warning } from "../view/blocks.ts";

/** A command that is typed after `/`. To add one, put it in a list that `index.ts` gathers. */
export interface SlashCommand {
  name: string;
  /** What may follow the name, as the help shows it. */
  operands?: string;
  description: string;
  run(chat: Chat, args: string): unknown;
}

/** Runs one of the program's own commands, in the session's workspace and on its store, and shows what that prints. */
export async function showOutput({ app, workspace, screen }: Chat, ...args: string[]): Promise<void> {
  const options = { cwd: workspace, env: { ...process.env, PERDURE_STORE: app.store }, maxBuffer: 16 << 20 };
  const { failed, output, advice } = await new Promise<{ failed: boolean; output: string; advice: string }>((resolve) =>
    execFile(process.execPath, [MAIN, ...args], options, (error, output, advice) =>
      resolve({ failed: error !== null, output, advice: advice.trim() }),
    ),
  );
  if (output.trim()) screen.print(listing(output));
  if (failed && advice) throw new PerdureError("command-failed", advice.replace(/^error: /, ""));
  if (advice) screen.print(warning(advice));
}

export const splitArgs = (args: string) => args.split(/\s+/).filter(Boolean);

/** The session, once it exists. */
export function requireSession({ connection }: Chat) {
  if (connection.status) return connection.session;
  throw new PerdureError("no-session", "Nothing has happened in this session yet. Send a message first.");
}

export function refuseWhileRunning(running: boolean): void {
  if (running) throw new PerdureError("session-busy", "A turn is running. Wait for it, or press Esc to interrupt it.");
}
