/** A word as a POSIX shell must be given it. */
function quote(word: string): string {
  return /^[\p{L}\p{M}\p{N}_@%+:,./-]+$/u.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

export const shellLine = (words: string[]) => words.map(quote).join(" ");

/** How this program was started, since `perdure` is not on the path of someone who used npm to run it. */
function programName({ npm_command, npm_package_name } = process.env): string {
  if (npm_command === "exec") return "npx perdure";
  return npm_command === "start" && npm_package_name === "perdure" ? "npm start --" : "perdure";
}

/** A command that can be pasted into a shell as it stands. */
export function commandLine([command = "", ...operands]: string[], flags: string[] = []): string {
  const mistakable = operands.some((operand) => operand.startsWith("-"));
  const words = mistakable ? [command, ...flags, "--", ...operands] : [command, ...operands, ...flags];
  return `${programName()} ${shellLine(words)}`;
}
