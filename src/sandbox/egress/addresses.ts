import { networkInterfaces } from "node:os";
import ipaddr from "ipaddr.js";
import type { HostPattern } from "../../policy/host.ts";
import { authorityOf, covers, type Destination, plainAddress } from "./hosts.ts";

/** Why an address may not be connected to. */
export interface Objection {
  reason: "private-address" | "own-server";
  message: string;
}

function rangeOf(address: string): string {
  const parsed = ipaddr.process(address);
  // On a network with only IPv6, a translated address is as public as the IPv4 address in its last four bytes.
  if (parsed.range() === "rfc6052") return ipaddr.fromByteArray(parsed.toByteArray().slice(12)).range();
  return parsed.range();
}

function isThisMachine(address: string): boolean {
  if (["loopback", "unspecified"].includes(rangeOf(address))) return true;
  return Object.values(networkInterfaces()).some((own) => own?.some((one) => plainAddress(one.address) === address));
}

export const isPublic = (address: string) => rangeOf(address) === "unicast" && !isThisMachine(address);

/** A company's private ranges, excluding this machine and reserved ranges. */
export const isInternal = (address: string) =>
  ["private", "uniqueLocal", "carrierGradeNat"].includes(rangeOf(address)) && !isThisMachine(address);

export const isLocalhost = (host: string) => host === "localhost" || host.endsWith(".localhost");

/** Checks one address of an allowed destination. One that is not public must be listed itself: no wildcard allows it. */
export function objectionTo(
  address: string,
  destination: Destination,
  rules: { allowed: readonly HostPattern[]; serverPorts: readonly number[] },
): Objection | undefined {
  const { host, port } = destination;
  if (rules.serverPorts.includes(port) && isThisMachine(address)) return ownServer(destination);
  if (isPublic(address)) return undefined;

  const listed = rules.allowed.filter((pattern) => pattern.host !== "*");
  if (listed.some((pattern) => covers(pattern, { host: address, port }))) return undefined;
  const meansLoopback = isLocalhost(host) && listed.some((pattern) => covers(pattern, destination));
  if (meansLoopback && rangeOf(address) === "loopback") return undefined;

  const subject = host === address ? `${host} is` : `${host} leads to ${address}, which is`;
  const remedy = `If that is meant, the user can add "${authorityOf({ host: address, port })}" to sandbox.network.allow.`;
  return { reason: "private-address", message: `${subject} not a public address. ${remedy}` };
}

export const ownServer = (destination: Destination): Objection => ({
  reason: "own-server",
  message: `${authorityOf(destination)} is the port of a Perdure server, which no sandbox may reach.`,
});
