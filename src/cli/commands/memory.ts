import { join } from "node:path";
import type { Command } from "commander";
import { Memory, SCOPES } from "../../coding/knowledge/memory.ts";
import { diffOf } from "../../coding/knowledge/memory-diff.ts";
import type { MemoryChange } from "../../coding/knowledge/memory-folder.ts";
import { PerdureError } from "../../core/errors.ts";
import { commandLine } from "../command-line.ts";
import { authorOf, describeMemoryChange } from "../memory-change.ts";
import { excerpt, inform, print, printable, printJson, table } from "../output.ts";

interface Flags {
  cwd?: string;
  tenant?: string;
  user?: string;
  json?: boolean;
}

/** What a subcommand found or did: as data for `--json`, and as text. */
interface Report {
  data: unknown;
  text: string;
}

export default (command: Command) => {
  command.description("List, review and roll back what the agent remembers");

  function subcommand(usage: string, description: string, act: (memory: Memory, args: string[]) => Promise<Report>) {
    const child = command
      .command(usage, { isDefault: usage === "list" })
      .description(description)
      .option("-C, --cwd <dir>", "a folder of the project (default: the current one)")
      .option("--tenant <name>", "the tenant, on a server that has several")
      .option("--user <name>", "the user, within that tenant")
      .option("--json", "print JSON");
    child.action(async () => {
      const { cwd, tenant, user, json } = child.opts<Flags>();
      const { data, text } = await act(new Memory({ workspace: cwd, tenant, user }), child.args);
      await (json ? printJson(data) : print(text));
    });
  }

  subcommand("list", "List the files of the user's memory and this project's.", list);
  subcommand("show <name>", "Print a file, or a change as a diff.", show);
  subcommand("history [name]", "List the changes, with the session that made each.", history);
  subcommand("review", "Show the changes that wait for review.", review);
  subcommand("accept <change...>", "Apply changes that wait for review.", each("accept", "Accepted"));
  subcommand("reject <change...>", "Reject changes that wait for review.", each("reject", "Rejected"));
  subcommand("rollback <change...>", "Revert changes, keeping later ones.", each("rollback", "Rolled back"));
};

const filesOf = (memory: Memory) =>
  SCOPES.flatMap((scope) =>
    memory.names(scope).map((name) => ({ scope, name, path: join(memory.folder(scope), name) })),
  );

const isCalled = (file: string, name: string) =>
  [name.toLowerCase(), `${name.toLowerCase()}.md`].includes(file.toLowerCase());

async function list(memory: Memory): Promise<Report> {
  const held = await memory.held();
  const lines = SCOPES.flatMap((scope) => {
    const names = memory.names(scope);
    return [
      `${scope}: ${memory.folder(scope)}`,
      ...(names.length > 0 ? names : ["(empty)"]).map((name) => `  ${name}`),
    ];
  });
  if (held.length > 0)
    lines.push(`Changes that wait for review: ${held.length}. Run: ${commandLine(["memory", "review"])}`);
  return { data: { files: filesOf(memory), held: held.map(({ id }) => id) }, text: printable(lines.join("\n")) };
}

async function show(memory: Memory, [wanted = ""]: string[]): Promise<Report> {
  const files = filesOf(memory)
    .filter(({ name }) => isCalled(name, wanted))
    .map((file) => ({ ...file, text: memory.read(file.scope, file.name) }));
  if (files.length > 0) {
    return { data: files, text: printable(files.map(({ path, text }) => `${path}\n${text.trimEnd()}`).join("\n\n")) };
  }
  const change = (await memory.history()).find(({ id }) => id === wanted.toLowerCase());
  if (change) return { data: change, text: describeMemoryChange(change) };
  const remedy = `To see what there is, run: ${commandLine(["memory", "history"])}`;
  throw new PerdureError("invalid-memory", `There is no memory or change "${wanted}". ${remedy}`);
}

async function history(memory: Memory, [wanted]: string[]): Promise<Report> {
  const changes = (await memory.history()).filter(({ name }) => wanted === undefined || isCalled(name, wanted));
  const rows = changes.map((change) => [
    change.id,
    new Date(change.time).toLocaleString("sv").slice(0, 16),
    change.state,
    excerpt(`${change.scope}/${change.name}`),
    authorOf(change),
    excerpt(/^[+-].*/m.exec(diffOf(change))?.[0] ?? "", 50),
  ]);
  const heading = ["CHANGE", "TIME", "STATE", "FILE", "BY", "FIRST LINE"];
  return { data: changes, text: rows.length > 0 ? table([heading, ...rows]) : "No changes yet." };
}

async function review(memory: Memory): Promise<Report> {
  const held = await memory.held();
  if (held.length === 0) return { data: held, text: "Nothing waits for review." };
  const advice = `To answer, run: ${commandLine(["memory"])} accept|reject <change>`;
  return { data: held, text: [...held.map(describeMemoryChange), advice].join("\n\n") };
}

function each(verb: "accept" | "reject" | "rollback", done: string) {
  return async (memory: Memory, ids: string[]): Promise<Report> => {
    // A mistyped id stops the command before it has changed anything.
    for (const id of ids) await memory.find(id);
    const changes: MemoryChange[] = [];
    const lines: string[] = [];
    try {
      for (const id of ids) {
        const change = await memory[verb](id);
        changes.push(change);
        lines.push(`${done} ${id} in ${excerpt(change.name)}${change.reverts ? `, as change ${change.id}` : ""}.`);
      }
    } catch (error) {
      for (const line of lines) inform(line);
      throw error;
    }
    return { data: changes, text: lines.join("\n") };
  };
}
