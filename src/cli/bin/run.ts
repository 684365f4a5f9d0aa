// The entry point of `perdure run`, which the build bundles into one script.

import * as command from "../commands/run.ts";
import { main } from "../program.ts";

export const run = (args: string[]) => main({ run: async () => command }, args);
