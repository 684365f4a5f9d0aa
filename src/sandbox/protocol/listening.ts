import { readFileSync } from "node:fs";
import { orUndefined } from "../../settings/paths.ts";

/** The TCP ports that listen in this process's network, from the kernel's table. Undefined where there is none. */
export function listeningPorts(): number[] | undefined {
  const tables = ["tcp", "tcp6"].flatMap(
    (name) => orUndefined(() => readFileSync(`/proc/self/net/${name}`, "latin1")) ?? [],
  );
  if (tables.length === 0) return undefined;
  const listeners = [...tables.join("").matchAll(/:([\dA-F]{4}) 0+:0000 0A /g)];
  return [...new Set(listeners.map(([, port = ""]) => Number.parseInt(port, 16)))].sort((a, b) => a - b);
}
