// `npm start`: sets the checkout up, then becomes the command, so that signals and the terminal reach it directly.

import { setUp } from "./set-up.mjs";

setUp();
// npm moves to the project's folder, but the user means the one that they were in.
process.chdir(process.env.INIT_CWD ?? ".");
await import("../dist/cli/main.js");
