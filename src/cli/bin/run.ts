// `perdure run` with all that it needs, which the build makes into one script.

import * as command from "../commands/run.ts";
import { main } from "../program.ts";

export const run = (args: string[]) => main({ run: async () => command }, args);
