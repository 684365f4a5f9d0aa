import { availableParallelism, homedir } from "node:os";
import { defineConfig } from "vitest/config";
import { skips } from "./test/support/skips.ts";

/** Prompts are Markdown files, imported as text, as in the build. */
const prompts = {
  name: "prompts",
  transform: (text, path) => (path.endsWith(".md") ? `export default ${JSON.stringify(text)};` : undefined),
};

/** These replace a module with `vi.mock`, which the files after them would inherit. */
const MOCKING = ["test/runtime/retries.test.ts", "test/simulation/simulation.test.ts"];

export default defineConfig({
  plugins: [prompts],
  define: { VERSION: JSON.stringify("0.0.0") },
  test: {
    projects: [
      // A process runs one file after another, since starting it and loading the source take longer than most files.
      {
        extends: true,
        test: { name: "shared", include: ["test/**/*.test.{ts,mjs}"], exclude: MOCKING, isolate: false },
      },
      { extends: true, test: { name: "isolated", include: MOCKING } },
    ],
    // Tests wait for leases, disks and each other's processes, which would leave a core idle.
    maxWorkers: availableParallelism() + 2,
    setupFiles: "test/support/set-up.ts",
    provide: { realHome: homedir() },
    // Node reads that file at each start, which takes longer than many tests.
    env: { NODE_EXTRA_CA_CERTS: "" },
    reporters: ["default", skips()],
    // These only end a test that hangs. A busy machine can be ten times slower than an idle one.
    testTimeout: 240_000,
    hookTimeout: 240_000,
    expect: { poll: { timeout: 90_000 } },
  },
});
