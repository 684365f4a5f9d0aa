import { homedir } from "node:os";
import { resolve } from "node:path";
import type { Command } from "commander";
import { type Permissions, parseRule, type Subject } from "../../policy/permission.ts";
import { accessOf, allowingRule, rulesOf, targetVerdict } from "../../policy/rules.ts";
import { type Target, targetsOf } from "../../policy/target.ts";
import { denyInsteadOfAsking, ruleVerdict } from "../../policy/verdict.ts";
import { loadSettings } from "../../settings/load.ts";
import { withWorkspaceFlag } from "../flags.ts";
import { excerpt, paint, print, printable, printJson, table, warn } from "../output.ts";

interface Flags {
  cwd?: string;
  json?: boolean;
}

const COLOURS = { allow: "green", ask: "yellow", deny: "red" } as const;

export default (command: Command) => {
  command.description("List the permission rules, or check a command against them");
  const subcommand = (name: string, isDefault = false) =>
    withWorkspaceFlag(command.command(name, { isDefault })).option("--json", "print JSON");
  subcommand("list", true).description("List the rules that apply in this workspace").action(list);
  subcommand("check")
    .description("Explain the verdict on a command, without running it")
    .argument("<command...>", "a shell command, best in quotes")
    .option("--tool <name>", "check a path for read, write or edit, or a text for another tool", "bash")
    .action(check);
};

function load({ cwd }: Flags): { permissions: Permissions; root: string } {
  const { settings, warnings, trust } = loadSettings({ workspace: cwd });
  for (const warning of warnings) warn(warning);
  return { permissions: { ...settings.permissions, when: settings.ask ?? "needed" }, root: trust.workspace };
}

async function list(flags: Flags): Promise<void> {
  const { permissions } = load(flags);
  if (flags.json) return printJson(permissions);
  const rows = (["deny", "ask", "allow"] as const).flatMap((verdict) =>
    (permissions[verdict] ?? []).map((rule) => [paint(COLOURS[verdict], verdict, process.stdout), printable(rule)]),
  );
  await print(`${table(rows) || "There are no rules."}\nAsking is set to "${permissions.when}".`);
}

async function check(words: string[], { tool, ...flags }: Flags & { tool: string }): Promise<void> {
  const { permissions, root } = load(flags);
  const subject = subjectOf(tool, words.join(" "), root);
  const targets = await targetsOf([subject], homedir());
  const readOnly = subject.kind === "path" && subject.access === "read";
  const ruled = ruleVerdict(permissions, { tool, readOnly, targets }, []);
  const verdict = permissions.when === "never" ? denyInsteadOfAsking(ruled) : ruled;
  const parts = targets.flatMap((target) => {
    const part = { part: target.label, ...explain(permissions, tool, target) };
    // Any word of a command may be a path, so list one only if a rule matches it.
    return target.incidental && target.access && !part.verdict ? [] : [part];
  });
  if (flags.json) return printJson({ ...verdict, parts });

  const painted = (name: keyof typeof COLOURS) => paint(COLOURS[name], name, process.stdout);
  const lines = [painted(verdict.verdict) + (verdict.verdict === "allow" ? "" : `: ${printable(verdict.reason)}`)];
  const rows = parts.map((one) => [
    "",
    one.verdict ? painted(one.verdict) : "-",
    excerpt(one.part, 60),
    excerpt(one.reason, 200),
  ]);
  if (rows.length > 0) lines.push(table(rows));
  if (verdict.verdict === "ask" && verdict.rules) {
    lines.push(printable(`Approving it for the session grants: ${verdict.rules.join(", ")}`));
  }
  await print(lines.join("\n"));
}

function subjectOf(tool: string, text: string, root: string): Subject {
  if (tool.toLowerCase() === "bash") return { kind: "command", text, root };
  const access = accessOf({ ...parseRule(tool), pattern: "*" });
  return access ? { kind: "path", path: resolve(root, text), root, access } : { kind: "text", text };
}

function explain(permissions: Permissions, tool: string, target: Target) {
  const judged = targetVerdict(permissions, tool, target);
  if (judged) return { verdict: judged.verdict, reason: judged.reason };
  const rule = allowingRule(rulesOf(permissions.allow), tool, target);
  return rule
    ? { verdict: "allow" as const, reason: `The rule ${rule.text} allows it.` }
    : { reason: "No rule names it." };
}
