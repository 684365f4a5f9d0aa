import { fileURLToPath } from "node:url";
import { PerdureError } from "../../core/errors.ts";
import { shellQuote } from "../../core/shell-quote.ts";
import { isObject } from "../json.ts";

/** Awaits an import. If the package is missing, throws an error with the command that installs it. */
export async function optionalPackage<T>(loading: Promise<T>, packages: string[], user = "This model"): Promise<T> {
  try {
    return await loading;
  } catch (error) {
    if (!isObject(error) || error.code !== "ERR_MODULE_NOT_FOUND") throw error;
    const command = installCommand(packages, fileURLToPath(import.meta.url));
    throw new PerdureError("invalid-model", `${user} needs a package that is not installed. Run: ${command}`);
  }
}

/** Node looks for a package beside Perdure's own folder, so it has to be installed the way that Perdure was. */
export function installCommand(packages: string[], ownFile: string): string {
  const path = ownFile.replaceAll("\\", "/");
  const names = packages.join(" ");
  if (path.includes("/_npx/")) return `npx -p perdure ${packages.map((name) => `-p ${name}`).join(" ")} perdure`;
  if (path.includes("/.pnpm/")) return `pnpm add ${path.includes("/pnpm/global/") ? "-g " : ""}${names}`;
  if (/\/(lib|npm)\/node_modules\/perdure\//.test(path)) return `npm install -g ${names}`;
  const project = path.split("/node_modules/")[0] ?? "";
  const folder = /^[\w/.:-]+$/.test(project) ? project : shellQuote(project);
  return project === path ? `npm install ${names}` : `npm install --prefix ${folder} ${names}`;
}
