import { validateHeaderName, validateHeaderValue } from "node:http";
import { PerdureError } from "../../core/errors.ts";
import type { HostPattern } from "../../policy/host.ts";
import { covers, type Destination, hostPattern } from "./hosts.ts";

/** A header that the proxy adds to requests for one host. `value` is final: no variable is expanded in it. */
export interface Credential {
  host: string;
  header: string;
  value: string;
  /** A registry's token: it is added only to downloads from beneath this path, and only while the user allows it. */
  downloads?: string;
}

export interface CheckedCredential extends Credential {
  pattern: HostPattern;
}

/** Rejects a credential that could not be sent. The error never contains its value. */
export function checkCredential(credential: Credential): CheckedCredential {
  const { host, header } = credential;
  const value = credential.value.trim();
  const refuse = (problem: string) =>
    new PerdureError("invalid-credential", `The credential for "${host}" ${problem}.`);
  const pattern = hostPattern(host);
  if (pattern.host === "*") throw refuse("would be sent to every host. Name the one that it is for");
  try {
    validateHeaderName(header);
    validateHeaderValue(header, value);
  } catch {
    throw refuse("is not a valid HTTP header. Look for spaces in its name, and line breaks in its value");
  }
  return { host, header, value, pattern, downloads: credential.downloads };
}

/** A credential with no port applies to ports 80 and 443, so that SSH to the same host is left alone. */
export function credentialsFor(all: readonly CheckedCredential[], destination: Destination): CheckedCredential[] {
  const isWeb = destination.port === 443 || destination.port === 80;
  return all.filter(({ pattern }) => covers(pattern, destination) && (pattern.port !== undefined || isWeb));
}

/** With a registry's token a command could otherwise publish, or read the account. */
export function isFor({ downloads }: Credential, method: string | undefined, path: string): boolean {
  if (downloads === undefined) return true;
  const [name = ""] = path.split("?");
  const isSuspicious = /(^|\/|%2f)(\.|%2e){2}|\\|%5c|\/-\/(npm|user|whoami)\b/i.test(name);
  return (method === "GET" || method === "HEAD") && name.startsWith(downloads.replace(/\/?$/, "/")) && !isSuspicious;
}
