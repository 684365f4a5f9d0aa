import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { type Programs, SUPERVISOR } from "./tiers/launch.ts";

/** The package finds itself by name, which works from the sources and from any chunk of the build. */
export async function installedPrograms(): Promise<Programs> {
  const folder = join(packageFolder(), "dist/programs");
  if (!existsSync(join(folder, SUPERVISOR))) {
    throw new PerdureError("sandbox-unavailable", `${join(folder, SUPERVISOR)} is missing. Run: npm run build`);
  }
  return { folder, ripgrep: (await import("@vscode/ripgrep")).rgPath };
}

function packageFolder(): string {
  try {
    return dirname(createRequire(import.meta.url).resolve("perdure/package.json"));
  } catch {
    const remedy = "Install perdure beside the bundle.";
    throw new PerdureError("sandbox-unavailable", `A sandbox starts programs that no bundle can hold. ${remedy}`);
  }
}
