// Commands about the agent: its model, its mode, and what it knows and may do.

import { PerdureError } from "../../../core/errors.ts";
import { GRANTS } from "../../../policy/permission.ts";
import { attemptsOf } from "../../attempts.ts";
import { tenantFlag } from "../../next-commands.ts";
import { excerpt } from "../../output.ts";
import { attachmentsIn, customCommands, NOT_ATTACHED } from "../../prompt-expansion.ts";
import type { Chat } from "../chat.ts";
import { chooseModel } from "../choose-model.ts";
import { listing, note } from "../view/blocks.ts";
import { menu } from "../view/dialog.ts";
import { refuseWhileRunning, requireSession, type SlashCommand, showOutput, splitArgs } from "./command.ts";
import init from "./init.md";
import { MCP_COMMAND } from "./mcp.ts";

export const AGENT_COMMANDS: SlashCommand[] = [
  { name: "model", operands: "[id]", description: "Change this session's model", run: changeModel },
  {
    name: "plan",
    operands: "[task]",
    description: "Turn plan mode on or off. In it, nothing is changed",
    async run(chat, task) {
      await chat.connection.plan(task !== "" || !chat.connection.planning);
      if (task) await chat.sendMessage(task);
    },
  },
  {
    name: "attempts",
    operands: '<n> [--check "command"] [--model id] <task>',
    description: "Try a task n times in copies, and choose one",
    run: tryAttempts,
  },
  {
    name: "compact",
    description: "Summarise the older conversation to free up context",
    run: (chat) => requireSession(chat) && chat.connection.write((session) => session.compact()),
  },
  {
    name: "context",
    description: "Show what fills the model's window",
    run: (chat, args) =>
      showOutput(chat, "context", ...tenantFlag(chat.app.flags), ...splitArgs(args), "--", requireSession(chat).name),
  },
  {
    name: "init",
    description: "Write an AGENTS.md for this project",
    run: ({ connection }) => connection.send(init.trim()),
  },
  { name: "permissions", operands: "[check …]", description: "List the rules, or check a command", run: permissions },
  { name: "skills", description: "List the skills. Each is a command too", run: (chat) => showOutput(chat, "skills") },
  {
    name: "memory",
    operands: "[review …]",
    description: "List, review or roll back what is remembered",
    run: (chat, args) => showOutput(chat, "memory", ...splitArgs(args)),
  },
  MCP_COMMAND,
  { name: "ps", description: "List the background jobs, to read or stop one", run: jobs },
];

/** The user's and the workspace's own commands, and one for each skill. */
export async function customSlashCommands({ workspace }: Chat): Promise<SlashCommand[]> {
  return (await customCommands(workspace)).commands.map(({ name, hint, description, prompt }) => ({
    name,
    operands: hint && excerpt(hint, 40),
    description: excerpt(description),
    run: (chat, args) => chat.sendMessage(prompt(args), { typed: args }),
  }));
}

async function tryAttempts({ connection, screen, workspace }: Chat, args: string): Promise<void> {
  const [, attempts, options = "", prompt] =
    /^(\d+)((?:\s+--(?:check|model)\s+(?:"[^"]*"|'[^']*'|\S+))*)\s+(?!--)(\S.*)$/s.exec(args) ?? [];
  const given = [...options.matchAll(/--(\w+)\s+(?:"([^"]*)"|'([^']*)'|(\S+))/g)];
  const valuesOf = (flag: string) => given.flatMap(([, name, ...value]) => (name === flag ? value.join("") : []));
  const call =
    prompt &&
    attemptsOf(prompt, { attempts: Number(attempts), check: valuesOf("check")[0], attemptModel: valuesOf("model") });
  if (!call) throw new PerdureError("invalid-usage", 'Use it as in: /attempts 3 --check "npm test" Fix the parser');
  if (attachmentsIn(call[1].prompt, workspace).length) screen.print(note(NOT_ATTACHED));
  await connection.write((session) => session.order(call[0], { ...call[1], ask: true }));
}

async function changeModel(chat: Chat, id: string): Promise<void> {
  refuseWhileRunning(chat.connection.running && chat.connection.inTurn);
  const choice = id ? { model: id } : await chooseModel(chat.screen, chat.workspace, chat.opened?.model);
  if (!choice) return;
  await chat.relaunch(choice);
  chat.screen.print(note(`The model is now ${choice.model}.`));
}

async function permissions(chat: Chat, args: string): Promise<void> {
  const command = /^check\s+(.+)/s.exec(args)?.[1];
  if (command) return showOutput(chat, "permissions", "check", "--", command);
  await showOutput(chat, "permissions");
  const grants = (chat.connection.status && (await chat.connection.session.recall<string[]>(GRANTS))) ?? [];
  const own = [chat.launch.ask && `Asking is set to "${chat.launch.ask}".`, ...grants.map((rule) => `allow  ${rule}`)];
  if (own.some(Boolean)) chat.screen.print(listing(["For this session:", ...own.filter(Boolean)].join("\n")));
}

async function jobs({ connection, screen }: Chat): Promise<void> {
  type Job = { id: number; command: string; hands?: string };
  const known = (connection.status && (await connection.session.recall<Job[]>("jobs"))) ?? [];
  if (known.length === 0) return screen.print(note("There are no background jobs."));
  const choices = known.map(({ id, command, hands }) => ({
    label: `Job ${id}: ${excerpt(command)}`,
    hint: hands ? "running when last looked at" : "ended",
    value: id,
  }));
  const id = await screen.ask(menu({ title: "Background jobs" }, choices));
  if (id === undefined) return;
  const actions = [
    { label: "Show its new output", value: "read" },
    { label: "Stop it", value: "stop" },
  ];
  const action = await screen.ask(menu({ title: `Job ${id}` }, actions));
  if (action) await connection.write((session) => session.call("job", { action, id }));
}
