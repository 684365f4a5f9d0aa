// A rule applies as soon as it is saved, so a session checks the settings files at each call.

import { messageOf } from "../core/errors.ts";
import type { Permission, Permissions } from "../policy/permission.ts";
import { stampAt } from "./paths.ts";
import type { Settings } from "./settings.ts";

interface Origin {
  /** The paths that the settings depend on, present or not, each with its stamp from just before it was read. */
  stamps: Map<string, string>;
  load(): Settings;
}

const origins = new WeakMap<Settings, Origin>();

/** Records how to reload these settings. Settings that a program built itself have no origin, and never change. */
export function withOrigin(settings: Settings, origin: Origin): Settings {
  origins.set(settings, origin);
  return settings;
}

/** Whether the settings came from the user's files. */
export const isLoadedFromFiles = (settings: Settings) => origins.has(settings);

export interface LiveSettings {
  /** The settings as they are saved now, or the last valid ones. */
  current(): Settings;
  /** Denies every call while a file is invalid, since a rule in it would otherwise be dropped. */
  permit(): Permission | undefined;
}

export function liveSettings(first: Settings): LiveSettings {
  let settings = first;
  let loadError: string | undefined;
  let isChecked = false;
  const current = () => {
    // One verdict reads the rules about twenty times, with no I/O between, so the files are looked at once for all.
    if (isChecked) return settings;
    isChecked = true;
    process.nextTick(() => {
      isChecked = false;
    });
    const origin = origins.get(settings);
    if (!origin || (!loadError && [...origin.stamps].every(([path, stamp]) => stampAt(path) === stamp)))
      return settings;
    try {
      settings = origin.load();
      loadError = undefined;
    } catch (error) {
      loadError = messageOf(error);
    }
    return settings;
  };
  const permit = (): Permission | undefined => {
    current();
    if (!loadError) return undefined;
    return { verdict: "deny", reason: `No tool can run until the user has fixed their settings. ${loadError}` };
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
