// `npm start`: sets the checkout up, then becomes the command, so that signals and the terminal reach it directly.

import { setUp } from "./set-up.mjs";

setUp();
// npm moves to the project's folder, but the user means the one that they were in.
process.chdir(process.env.INIT_CWD ?? ".");
if (process.argv.length === 2) {
  const { hasModel } = await import("../dist/cli/commands/demo.js");
  // A mistake in the settings is for the command to report.
  if (!(await hasModel().catch(() => true))) process.argv.push("demo");
}
await import("../dist/cli/perdure.cjs");
