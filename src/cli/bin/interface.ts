// The terminal interface with all that it needs, which the build makes into one script.

import { main } from "../program.ts";

const COMMANDS = {
  run: () => import("../commands/run.ts"),
  chat: () => import("../commands/chat.ts"),
  attach: () => import("../commands/attach.ts"),
  agents: () => import("../commands/agents.ts"),
};

export const run = (args: string[]) => main(COMMANDS, args);
