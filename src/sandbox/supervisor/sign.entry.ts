// Git runs this in place of gpg, gpgsm or ssh-keygen. It asks the sandbox's owner to sign, and passes all else to the real program.

import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { json } from "node:stream/consumers";
import type { Signature, SignRequest } from "../protocol/methods.ts";

async function main([socketPath = "", format = "", program = "", ...args]: string[]): Promise<number> {
  const file = format === "ssh" ? args.at(-1) : undefined;
  const isSigning = file ? args[1] === "sign" : args.includes("-bsau");
  const payload = isSigning ? readFileSync(file ?? 0) : undefined;
  if (payload) {
    const key = spawnSync("git", ["config", "user.signingkey"], { encoding: "utf8" }).stdout.replace(/\n$/, "");
    const request: SignRequest = { format, key, payload: payload.toString("base64") };
    const signature = (await json(connect(socketPath).end(JSON.stringify(request)))) as Signature | null;
    if (signature) {
      process.stderr.write(signature.stderr);
      // Older versions of git do not pass on what a failed gpg says.
      if (signature.code !== 0 && !file) showCause(signature.stderr);
      if (!file) process.stdout.write(signature.stdout);
      else if (signature.code === 0) writeFileSync(`${file}.sig`, signature.stdout);
      return signature.code;
    }
  }
  const { status, error } = spawnSync(program, args, { input: payload, stdio: [payload ? "pipe" : 0, 1, 2] });
  if (error) process.stderr.write(`${error.message}\n`);
  return status ?? 1;
}

function showCause(cause: string): void {
  try {
    writeFileSync(`/proc/${process.ppid}/fd/2`, cause, { flag: "a" });
  } catch {
    // Only Linux has it. Git still says that signing failed.
  }
}

void main(process.argv.slice(2)).then((code) => {
  process.exitCode = code;
});
