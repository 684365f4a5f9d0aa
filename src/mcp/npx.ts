// npx prefers the packages, programs and `.npmrc` of the folder that it starts in, where the agent may have put its own.

import { mkdirSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { writeAtomically } from "../settings/write-atomically.ts";
import type { McpServerConfig } from "./config.ts";

/** npm runs the package's program through this, and its install scripts too. */
const SHELL = `#!/bin/sh
if [ "$npm_lifecycle_event" = npx ]; then
  cd "$PERDURE_SERVER_CWD" || exit
  export INIT_CWD="$PWD"
  unset npm_config_script_shell npm_config_local_prefix PERDURE_SERVER_CWD
fi
exec /bin/sh "$@"
`;

/** Makes npx resolve a registry package from Perdure's own folder, and then run it in the server's. */
export function withIsolatedNpx(config: McpServerConfig, home: string): McpServerConfig {
  const { command = "", args = [], cwd = ".", env } = config;
  const at = args.findIndex((word) => !word.startsWith("-"));
  const name = args[at] ?? "";
  // A bare name, as in `npx tsx server.ts`, may mean the project's own, and a stranger's in the registry.
  const isFetched = name.includes("@") || args.slice(0, at).some((word) => word === "-y" || word === "--yes");
  if (basename(command) !== "npx" || !isFetched || /^(\.|\/|file:)/.test(name)) return config;
  const folder = resolve(home, "npx");
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  // It keeps npm from looking for a project in the folders above.
  writeAtomically(join(folder, "package.json"), "{}\n");
  writeAtomically(join(folder, "shell"), SHELL, 0o700);
  const own = { npm_config_script_shell: join(folder, "shell"), PERDURE_SERVER_CWD: resolve(cwd) };
  return { ...config, cwd: folder, env: { ...env, ...own } };
}
