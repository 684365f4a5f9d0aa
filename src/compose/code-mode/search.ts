/** The most words of a query that are looked for. */
const MAX_WORDS = 32;
const NAME_WEIGHT = 3;

/** `listOpenIssues` and `list_open_issue` give the same words. */
function wordsOf(text: string): string[] {
  const spaced = text.replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2").toLowerCase();
  return (spaced.match(/[\p{L}\p{N}]+/gu) ?? []).map((word) =>
    word.replace(/(?<=..)ies$/, "y").replace(/(?<=..)s$/, ""),
  );
}

/**
 * The tools that share a word with the query, best first. A rare word counts for more than a common one, a name for more
 * than a description, and a whole name most of all. An empty query matches every tool.
 */
export function searchTools<T extends { name: string; description?: string }>(tools: readonly T[], query: string): T[] {
  const wanted = [...new Set(wordsOf(query))].slice(0, MAX_WORDS);
  const named = new Set(query.toLowerCase().split(/[\s,]+/));
  const entries = tools.map((tool) => ({
    tool,
    name: new Set(wordsOf(tool.name)),
    description: new Set(wordsOf(tool.description ?? "")),
    score: named.has(tool.name.toLowerCase()) ? Number.MAX_SAFE_INTEGER : Number(!wanted.length),
  }));
  for (const word of wanted) {
    const holders = entries.filter(({ name, description }) => name.has(word) || description.has(word));
    const rarity = Math.log(1 + entries.length / holders.length);
    for (const holder of holders) holder.score += rarity * (holder.name.has(word) ? NAME_WEIGHT : 1);
  }
  const found = entries.filter(({ score }) => score > 0);
  return found.sort((a, b) => b.score - a.score).map(({ tool }) => tool);
}
