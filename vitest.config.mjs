import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { skips } from "./test/support/skips.ts";

/** Prompts are Markdown files, imported as text, as in the build. */
const prompts = {
  name: "prompts",
  transform: (text, path) => (path.endsWith(".md") ? `export default ${JSON.stringify(text)};` : undefined),
};

export default defineConfig({
  plugins: [prompts],
  define: { VERSION: JSON.stringify("0.0.0") },
  test: {
    include: ["test/**/*.test.{ts,mjs}"],
    // Most tests wait on other processes, so it takes more of them than there are cores to keep those busy.
    maxWorkers: availableParallelism() + 1,
    reporters: ["default", skips()],
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
});
