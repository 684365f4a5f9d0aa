// Signing is the one part of a commit that runs outside, so that no key goes in. Only the text comes from the sandbox:
// the program, its arguments and the key are those of the user's settings.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { expandHome, type GitPlace, isUsers, settingOf } from "./layout/git-user.ts";
import type { Layout } from "./layout/layout.ts";
import { findProgram, smallText } from "./layout/machine.ts";
import { isWithin, realPath } from "./protocol/file-rules.ts";
import { SIGNING_PROGRAMS, type Signature, type SignRequest } from "./protocol/methods.ts";

/** Time to type a passphrase in a window, or to touch a key. */
const TIMEOUT_MS = 60_000;
const COMMIT_OR_TAG =
  /^(?:tree [0-9a-f]+\n(?:parent [0-9a-f]+\n)*author .+\ncommitter|object [0-9a-f]+\ntype \w+\ntag .+\ntagger) (.+>) \d+ [+-]\d+\n/;

const refusal = (cause: string): Signature => ({ code: 1, stdout: "", stderr: `${cause}\n` });

/** Null unless the user signs with this key. A project's tests may have keys of their own, inside. */
export async function sign(layout: Layout, request: SignRequest): Promise<Signature | null> {
  const { format, key } = request;
  const place = layout.gitPlaces.find((one) => signsWith(one, request));
  if (!place || !layout.maySign || !Object.hasOwn(SIGNING_PROGRAMS, format)) return null;
  const payload = Buffer.from(String(request.payload), "base64");
  const signer = COMMIT_OR_TAG.exec(payload.toString())?.[1];
  if (!signer) return refusal("Only commits and tags are signed for the sandbox.");
  const keys = [`gpg.${format}.program`, ...(format === "openpgp" ? ["gpg.program"] : [])];
  const named = place.settings.findLast((setting) => isUsers(setting) && keys.includes(setting.key))?.value;
  const name = expandHome(named ?? SIGNING_PROGRAMS[format] ?? "", layout.home);
  const program = name.includes("/") && !name.startsWith("/") ? undefined : findProgram(name, layout.roots);
  if (!program || layout.roots.some((root) => [program, realPath(program)].some((path) => isWithin(root, path)))) {
    return refusal(`The user's signing program, ${name}, was not found outside the workspace.`);
  }
  const folder = mkdtempSync(join(tmpdir(), "perdure-sign-"));
  try {
    const args =
      format === "ssh"
        ? sshArguments(key, payload, folder, (path) =>
            resolve(place.repository?.top ?? "/", expandHome(path, layout.home)),
          )
        : ["--status-fd=2", "-bsau", key || signer];
    // With no terminal, since a prompt there would be drawn over the user's screen.
    const { GPG_TTY: _, ...rest } = layout.env;
    const child = spawn(program, args, { cwd: folder, env: rest, detached: true, timeout: TIMEOUT_MS });
    child.stdin.on("error", () => {}).end(payload);
    const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
    if (code !== 0) {
      return refusal(`${stderr}${name} could not sign. Ask the user to unlock their key. Do not commit unsigned.`);
    }
    return { code, stderr, stdout: format === "ssh" ? (smallText(join(folder, "payload.sig")) ?? "") : stdout };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

function signsWith({ settings }: GitPlace, { format, key }: SignRequest): boolean {
  const value = (name: string) => settingOf(settings, name)?.value;
  const always = ["commit.gpgsign", "tag.gpgsign"].some((name) => /^(true|yes|on|1)$/i.test(value(name) ?? ""));
  return (
    (value("gpg.format") ?? "openpgp") === format && (value("user.signingkey") ?? "") === key && (always || key !== "")
  );
}

/** The key is a file's path, or the public half of one that an agent holds. */
function sshArguments(key: string, payload: Buffer, folder: string, locate: (path: string) => string): string[] {
  const isLiteral = /^(key::|ssh-)/.test(key);
  if (isLiteral) writeFileSync(join(folder, "key"), key.replace(/^key::/, ""), { mode: 0o600 });
  writeFileSync(join(folder, "payload"), payload);
  return ["-Y", "sign", "-n", "git", "-f", isLiteral ? join(folder, "key") : locate(key), join(folder, "payload")];
}
