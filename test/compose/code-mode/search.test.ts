import { expect, test } from "vitest";
import { z } from "zod";
import { searchTools } from "../../../src/compose/code-mode/search.ts";
import { signatureOf } from "../../../src/compose/code-mode/signature.ts";

const TOOLS = [
  { name: "list_files", description: "List files, but not issues." },
  { name: "tracker_listOpenIssues", description: "What is left to do." },
  { name: "list", description: "" },
  { name: "weather" },
];
const found = (query: string) => searchTools(TOOLS, query).map(({ name }) => name);

test("a whole name ranks first, then words of a name, then words of a description", () => {
  expect(found("ISSUE")).toEqual(["tracker_listOpenIssues", "list_files"]);
  expect(found("list")[0]).toBe("list");
  expect(found("calendar")).toEqual([]);
  expect(found("")).toHaveLength(TOOLS.length);
});

test("a signature shows the schema as TypeScript, even one that refers to itself", () => {
  const input = z.object({
    id: z.int().describe("Its number."),
    state: z.enum(["open", "closed"]).nullish(),
    get children() {
      return z.array(input);
    },
  });
  expect(signatureOf({ name: "get-tree", description: "Gets it.", input })).toBe(
    '/** Gets it. */\n"get-tree"(input: { /** Its number. */ id: number; state?: "open" | "closed" | null; children: Array<unknown> })',
  );
});
