import { execFile } from "node:child_process";
import { type AutocompleteProvider, CombinedAutocompleteProvider, fuzzyFilter } from "@earendil-works/pi-tui";
import { printable } from "../output.ts";

const SHOWN = 30;
const FRESH_MS = 5000;
const WALK = ["--files", "--null", "--no-config", "--hidden", "--no-require-git", "--glob=!.git"];

/** Completes commands after `/`, paths at Tab, and any file of the workspace after `@`. */
export function completions(
  commands: { name: string; description: string }[],
  workspace: string,
): AutocompleteProvider {
  const others = new CombinedAutocompleteProvider(commands, workspace);
  let listed: { at: number; paths: Promise<string[]> } | undefined;
  return {
    applyCompletion: others.applyCompletion.bind(others),
    shouldTriggerFileCompletion: others.shouldTriggerFileCompletion.bind(others),
    async getSuggestions(lines, line, column, options) {
      const prefix = /(?<!\S)@\S*$/.exec(lines[line]?.slice(0, column) ?? "")?.[0];
      if (!prefix) return others.getSuggestions(lines, line, column, options);
      if (!listed || Date.now() - listed.at > FRESH_MS) listed = { at: Date.now(), paths: filesIn(workspace) };
      const items = fuzzyFilter(await listed.paths, prefix.slice(1), String)
        .slice(0, SHOWN)
        .map((path) => ({ label: path, value: path.includes(" ") ? `@"${path}"` : `@${path}` }));
      return items.length > 0 ? { items, prefix } : null;
    },
  };
}

/** The workspace's files. In a huge tree, only those found before the timeout. */
async function filesIn(cwd: string): Promise<string[]> {
  const { rgPath } = await import("@vscode/ripgrep");
  const limits = { timeout: 2000, maxBuffer: 4 << 20 };
  const found = await new Promise<string>((resolve) =>
    execFile(rgPath, WALK, { cwd, ...limits }, (_, out) => resolve(out)),
  );
  const paths = found.split("\0").slice(0, -1);
  return paths.filter((path) => printable(path) === path && !/[\t\n]/.test(path)).sort();
}
