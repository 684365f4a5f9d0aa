// Starts the daemon at login, with a systemd user unit or a launchd agent.

import { execFile } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { messageOf, PerdureError } from "../core/errors.ts";
import { withoutCredentials } from "../host/credentials.ts";
import { perdureHome } from "../settings/home.ts";
import { addressOf, MAIN } from "./address.ts";

interface Service {
  file: string;
  text: string;
  /** The commands that enable the service, and the one that disables it. */
  enable: string[][];
  disable: string[];
}

/** Writes the service's file, and enables it. `problem` says why that last step failed, if it did. */
export async function installService(store: string): Promise<Service & { problem?: string }> {
  if (withoutCredentials(store) !== store) {
    const remedy = "Put the password in ~/.pgpass, and leave it out of the URL.";
    throw new PerdureError("invalid-store", `The store's password would be written into the service's file. ${remedy}`);
  }
  const service = serviceFor(store);
  mkdirSync(dirname(service.file), { recursive: true });
  mkdirSync(addressOf(store).folder, { recursive: true, mode: 0o700 });
  writeFileSync(service.file, service.text);
  try {
    for (const [program = "", ...args] of service.enable) await promisify(execFile)(program, args);
    return service;
  } catch (error) {
    return { ...service, problem: Object(error).stderr?.trim() || messageOf(error) };
  }
}

/** The daemon ends when it has nothing to do, so the system starts it again only after a crash. */
function serviceFor(store: string): Service {
  const { log } = addressOf(store);
  const name = `perdure-${basename(log, ".log")}`;
  const command = [process.execPath, MAIN, "daemon", "run"];
  const env = Object.entries({ PERDURE_HOME: perdureHome(), PERDURE_STORE: store, PATH: process.env.PATH ?? "" });
  if (process.platform === "darwin") {
    const file = join(homedir(), "Library/LaunchAgents", `${name}.plist`);
    const string = (text: string) => `<string>${text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`)}</string>`;
    const text = `<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0"><dict>
  <key>Label</key>${string(name)}
  <key>ProgramArguments</key><array>${command.map(string).join("")}</array>
  <key>EnvironmentVariables</key><dict>${env.map(([key, value]) => `<key>${key}</key>${string(value)}`).join("")}</dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>AbandonProcessGroup</key><true/>
  <key>StandardErrorPath</key>${string(log)}
</dict></plist>
`;
    return { file, text, enable: [["launchctl", "load", "-w", file]], disable: ["launchctl", "unload", "-w", file] };
  }
  const file = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "systemd/user", `${name}.service`);
  const quoted = (text: string) => JSON.stringify(text).replaceAll("%", "%%");
  const text = `[Unit]
Description=Perdure's daemon

[Service]
ExecStart=${command.map((word) => quoted(word).replaceAll("$", "$$$$")).join(" ")}
Environment=${env.map((pair) => quoted(pair.join("="))).join(" ")}
Restart=on-failure
# After an upgrade, the daemon starts the one that replaces it.
KillMode=process

[Install]
WantedBy=default.target
`;
  const systemctl = (...args: string[]) => ["systemctl", "--user", ...args];
  return {
    file,
    text,
    enable: [systemctl("daemon-reload"), systemctl("enable", "--now", basename(file))],
    disable: systemctl("disable", basename(file)),
  };
}
