// A rule holds from when it is saved, so a session asks for the rules anew at each call.

import { statSync } from "node:fs";
import { messageOf } from "../core/errors.ts";
import type { Permission, Permissions } from "../policy/permission.ts";
import type { Settings } from "./settings.ts";

interface Origin {
  /** The paths that the settings depend on, present or not. */
  sources: string[];
  load(): Settings;
}

const origins = new WeakMap<Settings, Origin>();

/** Notes how loaded settings can be loaded again. Those that a program wrote itself have no origin, and never change. */
export function withOrigin(settings: Settings, origin: Origin): Settings {
  origins.set(settings, origin);
  return settings;
}

/** Whether the settings came from the user's files. */
export const wereLoaded = (settings: Settings) => origins.has(settings);

export interface LiveSettings {
  /** The settings as they are saved now, or as they last were without a mistake. */
  current(): Settings;
  /** Refuses every call while a file has a mistake, since a rule in it would otherwise be dropped. */
  permit(): Permission | undefined;
}

export function liveSettings(first: Settings): LiveSettings {
  let settings = first;
  let seen: string | undefined;
  let mistake: string | undefined;
  const current = () => {
    const origin = origins.get(settings);
    const stamp = origin?.sources.map(stampOf).join();
    if (!origin || (stamp === seen && !mistake)) return settings;
    seen = stamp;
    try {
      settings = origin.load();
      mistake = undefined;
    } catch (error) {
      mistake = messageOf(error);
    }
    return settings;
  };
  const permit = (): Permission | undefined => {
    current();
    if (!mistake) return undefined;
    return { verdict: "deny", reason: `No tool can run until the user has fixed their settings. ${mistake}` };
  };
  return { current, permit };
}

/** An agent's own rules with those of the settings. Each list is worked out when it is read. */
export function livePermissions({ current }: LiveSettings, own: Permissions = {}): Permissions {
  const rules = (kind: "allow" | "ask" | "deny") => [...(current().permissions?.[kind] ?? []), ...(own[kind] ?? [])];
  return {
    get allow() {
      return rules("allow");
    },
    get ask() {
      return rules("ask");
    },
    get deny() {
      return rules("deny");
    },
    get when() {
      return own.when ?? current().ask;
    },
  };
}

function stampOf(path: string): string {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    return `${stats?.ino} ${stats?.size} ${stats?.ctimeMs}`;
  } catch {
    return "";
  }
}
