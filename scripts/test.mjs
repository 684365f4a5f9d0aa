// `npm test`: sets the checkout up, then runs Vitest with any arguments given.

import { spawnSync } from "node:child_process";
import { setUp } from "./set-up.mjs";

setUp();
const vitest = ["node_modules/vitest/vitest.mjs", "run", ...process.argv.slice(2)];
process.exitCode = spawnSync(process.execPath, vitest, { stdio: "inherit" }).status ?? 1;
