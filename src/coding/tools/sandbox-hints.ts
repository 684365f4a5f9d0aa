// A command that the sandbox blocks fails with misleading errors, so these add a hint to its result.

import { homedir } from "node:os";
import { serverPorts } from "../../sandbox/egress/servers.ts";
import { inspect } from "../../sandbox/layout/machine.ts";
import type { HostPort, Receipt, Sandbox } from "../../sandbox/sandbox.ts";
import { localPortsIn, servedPorts } from "../local-ports.ts";
import type { Traffic } from "../network.ts";

const SETTINGS_LEFT_BEHIND =
  ".perdure is read-only in the sandbox, so git left its files as they were. Keep them out of commits here. If git refuses to switch back, run `git add .perdure` and switch again.";

const textOf = ({ output }: Receipt) => `${output.head}\n${output.tail}`;

/** Records a refusal if the command failed to connect to a local port where the user has a server. */
export async function noteMissedPorts(
  { command, hostPorts, home }: { command: string; hostPorts: readonly HostPort[]; home: string },
  receipt: Receipt,
  sandbox: Sandbox,
  { refused }: Traffic,
): Promise<void> {
  const text = textOf(receipt);
  const failed = receipt.ending.kind === "exited" && receipt.ending.code === 7;
  if (receipt.outside || !(failed || /refused|(failed to|could ?n[o']t) connect/i.test(text))) return;
  const served = servedPorts(localPortsIn(`${text}\n${command}`));
  if (served.length === 0) return;
  const taken = [...hostPorts.map(({ port }) => port), ...(await sandbox.listening()), ...serverPorts(home)];
  for (const { authority: entry } of served.filter(({ port }) => !taken.includes(port)).slice(0, 3)) {
    refused.set(entry, { reason: "not-allowed", entry, message: "" });
  }
}

export function sandboxHints(command: string, receipt: Receipt): string[] {
  const { discarded = [], outside } = receipt;
  if (outside) return discarded;
  const text = textOf(receipt);
  const missing = [...text.matchAll(/(?:~|(?<![\w.]))\/[^\s'":]+(?=['"]?: No such file)/g)].map(([path]) => path);
  const hidden = missing.find((path) => inspect(path.replace(/^~/, homedir)));
  const isRemote =
    /\bgit\b[^\n;&|]*\b(push|fetch|pull)\b/.test(command) &&
    /^fatal: .*(remote|repository|Username|access)/m.test(text);
  return [
    ...discarded,
    ...(hidden ? [`The sandbox does not show ${hidden}. Use read, grep or glob on it, and the user is asked.`] : []),
    ...(/unable to unlink (old )?'(.*\/)?\.perdure\//.test(text) ? [SETTINGS_LEFT_BEHIND] : []),
    ...(isRemote
      ? [
          "The user's git logins are not in the sandbox. Run a plain `git push ...` or `git fetch ...` by itself, and the user is asked.",
        ]
      : []),
  ];
}
