import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { forOldBash } from "../../src/sandbox/here-documents.ts";

const BODIES = ["Don't crash", "1) first\necho injected", 'An odd " and `', "# (open\\", "é $HOME !! \\n"];

// On macOS, /bin/bash is the 3.2 that needs this.
const bash = (script: string) => {
  const program = process.env.PERDURE_TEST_BASH ?? "/bin/bash";
  const { stdout, stderr } = spawnSync(program, ["-c", 'eval "$1"', "bash", script], { encoding: "utf8" });
  return stdout + stderr;
};

test.each(BODIES)("a here-document in a substitution keeps its text: %j", (body) => {
  const cat = `cat <<'EOF'\n${body}\nEOF\n`;
  for (const [command, output] of [
    [`printf %s "$(${cat})"`, body],
    [`echo 😀; a=$(${cat}); f() { printf %s "$a$1$(${cat})"; }; f -`, `😀\n${body}-${body}`],
    [`printf %s "$(cat <<OUTER\n$(${cat})\nOUTER\n)"`, body],
    [`cat <(${cat})`, `${body}\n`],
    [`a=$(${cat}exit 3); echo $?`, "3\n"],
  ] as const) {
    const rewritten = forOldBash(command);
    expect(rewritten).not.toBe(command);
    expect(bash(rewritten), command).toBe(output);
  }
});

test.each([
  "cat <<EOF\n$(date)\nEOF",
  "cat <<'EOF'\n$(cat <<A\nA\n)\nEOF",
  "echo $((1 << 2)) '$(cat <<A\nA\n)'",
  "echo $(cat <<",
])("a command that needs no help stays as it is: %j", (command) => expect(forOldBash(command)).toBe(command));
