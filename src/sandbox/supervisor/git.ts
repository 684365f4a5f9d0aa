import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { shellQuote } from "../../core/shell-quote.ts";
import { type GitSetup, SIGNING_PROGRAMS, type Signature, type SignRequest } from "../protocol/methods.ts";

/** No git option skips the first hook, and the others cover operations that make no commit of their own. */
const REFUSING_HOOKS = ["prepare-commit-msg", "pre-applypatch", "pre-push"];

/** Writes the files that stand for the user's git set-up, and gives the variables that point git at them. */
export function placeGitSetup(git: GitSetup, scratch: string, signer: string): Record<string, string> {
  const place = (name: string, text: string) => {
    const path = join(scratch, "git", name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(`${path}.new`, text, { mode: 0o700 });
    renameSync(`${path}.new`, path);
    return path;
  };
  const script = (name: string, line: string) => place(name, `#!/bin/sh\n${line}\n`);
  const signers = Object.entries(SIGNING_PROGRAMS).map(([format, program]) => {
    const command = [process.execPath, signer, join(scratch, "sign"), format, program].map(shellQuote).join(" ");
    return [`gpg.${format}.program`, script(program, `exec ${command} "$@"`)];
  });
  const includes = git.repositories.flatMap(({ folder, settings }, index) => {
    const file = place(`config-${index}`, configText(settings));
    return ["", "/"].map((end) => [`includeIf.gitdir:${folder.replace(/[\\*?[]/g, "\\$&")}${end}.path`, file]);
  });
  const files = [
    ["core.excludesFile", place("ignore", git.ignore)],
    ["core.attributesFile", place("attributes", git.attributes)],
  ];
  const forced = [...git.forced];
  if (git.refusal) {
    for (const hook of REFUSING_HOOKS)
      script(`refusal/${hook}`, `printf '%s\\n' ${shellQuote(git.refusal)} >&2; exit 1`);
    forced.push(["core.hooksPath", join(scratch, "git/refusal")]);
  }
  return {
    // As the system's file it ranks lowest, so that the repository and the command can still override it.
    GIT_CONFIG_SYSTEM: place("config", configText([...git.settings, ...signers, ...files, ...includes])),
    ...(forced.length > 0 && { GIT_CONFIG_PARAMETERS: forced.map((pair) => shellQuote(pair.join("="))).join(" ") }),
  };
}

/** Passes the signing program's requests to the owner. */
export function serveSigning(scratch: string, sign: (request: SignRequest) => Promise<Signature | null>): void {
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    let request = "";
    socket.on("error", () => socket.destroy());
    socket.on("data", (data) => {
      request += data;
    });
    socket.on("end", async () => {
      try {
        socket.end(JSON.stringify(await sign(JSON.parse(request))));
      } catch (error) {
        socket.end(JSON.stringify({ code: 1, stdout: "", stderr: `${messageOf(error)}\n` } satisfies Signature));
      }
    });
  });
  // Without it signing fails, and so does the commit.
  server.on("error", () => {}).listen(join(scratch, "sign"));
}

function configText(settings: readonly string[][]): string {
  const escaped = (text: string) => `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
  return settings
    .map(([key = "", value = ""]) => {
      const [section, ...rest] = key.split(".");
      const name = rest.pop();
      return `[${section}${rest.length > 0 ? ` ${escaped(rest.join("."))}` : ""}]\n${name} = ${escaped(value)}\n`;
    })
    .join("");
}
