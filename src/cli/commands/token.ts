import type { Command } from "commander";
import { OPERATOR, SCOPES, type Scope } from "../../host/caller.ts";
import type { Tokens } from "../../server/tokens.ts";
import { type StoreFlags, withStoreFlags } from "../flags.ts";
import { inform, print, printable, printJson, table } from "../output.ts";
import { withRuntime } from "../sessions.ts";

interface CreateFlags extends StoreFlags {
  user?: string;
  scopes?: Scope[];
  tools?: string[];
  expires?: string;
}

const list = (text: string) => text.split(",").map((word) => word.trim());
const date = (time: number) => `${new Date(time).toISOString().slice(0, 16).replace("T", " ")} UTC`;

export default (command: Command) => {
  command.description("Create, list and revoke the server's tokens");

  withStoreFlags(command.command("create"))
    .description("Create a token, and print it once")
    .option("--tenant <name>", "whose sessions it reaches (default: your own)")
    .option("--user <name>", "the user that it acts as")
    .option("--scopes <list>", `of ${SCOPES.join(",")} (default: read,write,approve)`, list)
    .option("--tools <list>", "the only tools that an agent may use for it, as in read,grep,mcp__docs__*", list)
    .option("--expires <duration>", "how long it lasts (default: 30d)")
    .action(({ store, json, expires, ...rights }: CreateFlags) =>
      withTokens({ store }, async (tokens) => {
        const made = await tokens.create(OPERATOR, { ...rights, expiresIn: expires });
        if (json) return printJson(made);
        await print(made.token);
        inform(`Its id is ${made.id}, and it expires ${date(made.expires)}. Only its hash is kept, so save it now.`);
      }),
    );

  withStoreFlags(command.command("list"))
    .description("List the tokens")
    .action((flags: StoreFlags) =>
      withTokens(flags, async (tokens) => {
        const all = await tokens.list(OPERATOR);
        if (flags.json) return printJson(all);
        if (!all.length) return inform("There are no tokens. To make one, run: perdure token create");
        const rows = all.map(({ id, tenant, user = "", scopes, tools = ["*"], expires }) =>
          [id, tenant, user, scopes.join(), tools.join(), expires > Date.now() ? date(expires) : "expired"].map(
            printable,
          ),
        );
        await print(table([["ID", "TENANT", "USER", "SCOPES", "TOOLS", "EXPIRES"], ...rows]));
      }),
    );

  withStoreFlags(command.command("revoke"))
    .description("Revoke a token, with all that were made from it")
    .argument("<id>")
    .action((id: string, flags: StoreFlags) =>
      withTokens(flags, async (tokens) => {
        await tokens.revoke(OPERATOR, id);
        return flags.json ? printJson({ type: "revoked", id }) : inform("Revoked.");
      }),
    );
};

async function withTokens(flags: StoreFlags, use: (tokens: Tokens) => Promise<void>): Promise<void> {
  const { Tokens } = await import("../../server/tokens.ts");
  await withRuntime(flags, ({ store }) => use(new Tokens(store.documents)));
}
