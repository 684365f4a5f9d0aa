import { readFileSync } from "node:fs";
import { join } from "node:path";
import { globSync } from "tinyglobby";
import { PROJECT } from "../support/world.ts";

/** Every page that people read, by its path in the project. */
export const pages = globSync(["*.md", "docs/**/*.md", "clients/*/README.md"], { cwd: PROJECT }).sort();

export const read = (path: string) => readFileSync(join(PROJECT, path), "utf8");
