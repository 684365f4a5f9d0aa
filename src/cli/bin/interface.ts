// The entry point of the terminal interface, which the build bundles into one script.

import { main } from "../program.ts";

const COMMANDS = {
  run: () => import("../commands/run.ts"),
  chat: () => import("../commands/chat.ts"),
  attach: () => import("../commands/attach.ts"),
  agents: () => import("../commands/agents.ts"),
};

export const run = (args: string[]) => main(COMMANDS, args);
