// The keys that `perdure login` stores: one file for each provider, in a folder that only the user can open.

import { chmodSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { writeAtomically } from "./write-atomically.ts";

export interface Login {
  key: string;
  /** The server that the key was stored for. It goes to no other. */
  baseUrl?: string;
}

const MAX_KEY_LENGTH = 8192;

const folderIn = (home: string) => join(home, "keys");
export const keyFile = (home: string, provider: string) => join(folderIn(home), `${provider}.json`);

const originOf = (address = "") => (URL.canParse(address) ? new URL(address).origin : undefined);

/** The key for the server at `address`, or the newest. Not cached, since other processes change keys. */
export function storedLogin(home: string, provider: string, address?: string): Login | undefined {
  const logins = readLogins(keyFile(home, provider));
  if (!logins) {
    const remedy = `Store the key again: perdure login ${provider}`;
    throw new PerdureError("invalid-settings", `${keyFile(home, provider)} is damaged or cannot be read. ${remedy}`);
  }
  if (address === undefined) return logins[0];
  return (
    logins.find(({ baseUrl }) => baseUrl && originOf(baseUrl) === originOf(address)) ??
    logins.find(({ baseUrl }) => !baseUrl)
  );
}

/** Returns an error message if a pasted key is malformed. It never quotes the key. */
export function validateKey(key: string): string | undefined {
  if (!key) return "No key was given.";
  if (/^[A-Z][A-Z_]*_(KEY|TOKEN|BEDROCK)=|^["']/.test(key))
    return "Give the key alone, with no quotes or variable's name.";
  if (/[^!-~]/.test(key)) return "The key holds a space, a line break or a character that is not ASCII. Copy it again.";
  return key.length > MAX_KEY_LENGTH ? `This is over ${MAX_KEY_LENGTH} characters, so it is no key.` : undefined;
}

export function storedProviders(home: string): string[] {
  const files = existsSync(folderIn(home)) ? readdirSync(folderIn(home)) : [];
  return files.flatMap((file) => /^(\w+)\.json$/.exec(file)?.[1] ?? []);
}

/** Every stored key, for redaction. */
export function storedKeys(home: string): string[] {
  return storedProviders(home).flatMap((provider) => readLogins(keyFile(home, provider))?.map(({ key }) => key) ?? []);
}

/** Replaces the provider's key for the same server. */
export function storeLogin(home: string, provider: string, login: Login): void {
  const file = keyFile(home, provider);
  const others = (readLogins(file) ?? []).filter(({ baseUrl }) => originOf(baseUrl) !== originOf(login.baseUrl));
  mkdirSync(folderIn(home), { recursive: true, mode: 0o700 });
  chmodSync(folderIn(home), 0o700);
  writeAtomically(file, `${JSON.stringify([login, ...others], undefined, 2)}\n`);
}

/** Returns whether there was anything to remove. */
export function removeLogins(home: string, provider: string): boolean {
  const existed = existsSync(keyFile(home, provider));
  rmSync(keyFile(home, provider), { force: true });
  return existed;
}

/** Returns undefined if the file is damaged. The parser's own error would quote the key. */
function readLogins(file: string): Login[] | undefined {
  if (!existsSync(file)) return [];
  try {
    const logins: unknown = JSON.parse(new TextDecoder().decode(readFileSync(file)));
    return Array.isArray(logins) && logins.every((one) => typeof one?.key === "string") ? logins : undefined;
  } catch {
    return undefined;
  }
}
