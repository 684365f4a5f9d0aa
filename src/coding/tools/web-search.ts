import { agent, PerdureError, workflow } from "../../index.ts";
import type { CodingOptions } from "../options.ts";
import { inputOf } from "./input.ts";
import instructions from "./web-search.md";

/** Whether the provider has a search of its own. */
export const canSearch = (model: CodingOptions["model"]) =>
  /^(anthropic|openai|google)\//.test(typeof model === "string" ? model : String(Object(model).id));

/**
 * The provider's search runs in a request of its own. So rules and taint apply to it as to any call, it sees only the
 * query, and a server that refuses it fails one call and not the session.
 */
export const webSearchTool = workflow({
  name: "web_search",
  description: "Search the web. Gives findings with their URLs.",
  input: inputOf<{ query: string }>(["query"], { query: { type: "string", minLength: 1 } }),
  readOnly: true,
  // Some providers' searches also open the pages that a query names.
  traits: { untrusted: true, sends: true },
  async run({ query }, ctx) {
    const searcher = agent({ name: "search", instructions: instructions.trim(), hostedTools: ["web_search"] });
    const { status, text, sources = [], error } = await ctx.spawn(searcher, query, { timeout: "3m" });
    if (status !== "completed") {
      throw new PerdureError("search-failed", `The provider's search failed. ${error?.message ?? "It timed out."}`);
    }
    const links = sources.map(({ url, title }) => `- ${title ? `${title}: ` : ""}${url}`);
    return [text, links.length ? `Sources:\n${links.join("\n")}` : "[No source was cited.]"].join("\n\n");
  },
});
