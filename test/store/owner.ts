import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { PROJECT, type World } from "../support/world.ts";

/** The path of fixtures/owner.ts as a program that Node 20 can run. */
export function ownerProgram(world: World): string {
  const outfile = world.path("owner/owner.mjs");
  if (world.exists(outfile)) return outfile;
  const entryPoints = [join(import.meta.dirname, "fixtures/owner.ts")];
  buildSync({ entryPoints, outfile, bundle: true, packages: "external", format: "esm", platform: "node" });
  symlinkSync(join(PROJECT, "node_modules"), world.path("owner/node_modules"));
  return outfile;
}

export const startOwner = (world: World, location: string, task: "hold" | "write" | "leave") =>
  world.start(process.execPath, ownerProgram(world), location, task);
