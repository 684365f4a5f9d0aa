import { shellQuote } from "../core/shell-quote.ts";

/** Quotes an argument for a POSIX shell. */
function quote(word: string): string {
  return /^[\p{L}\p{M}\p{N}_@%+:,./-]+$/u.test(word) ? word : shellQuote(word);
}

export const shellLine = (args: string[]) => args.map(quote).join(" ");

/** How this program was started, since `perdure` is not on the path of someone who used npm to run it. */
function programName(): string {
  const { npm_command, npm_package_name } = process.env;
  if (npm_command === "exec") return "npx perdure";
  return npm_command === "start" && npm_package_name === "perdure" ? "npm start --" : "perdure";
}

/** A command that can be pasted into a shell as it stands. */
export function commandLine([command = "", ...operands]: string[], flags: string[] = []): string {
  const looksLikeFlag = operands.some((operand) => operand.startsWith("-"));
  const args = looksLikeFlag ? [command, ...flags, "--", ...operands] : [command, ...operands, ...flags];
  return `${programName()} ${shellLine(args)}`;
}
