import { test as base, vi } from "vitest";
import { Site } from "./site.ts";

export const test = base.skipIf(process.platform !== "linux");

/** A test with a site of its own, whose home is the user's. */
export const onSite = (name: string, body: (site: Site) => Promise<void>, when = true) =>
  when &&
  test(name, async () => {
    const site = new Site();
    vi.stubEnv("HOME", site.home);
    try {
      await body(site);
    } finally {
      await site.remove();
      vi.unstubAllEnvs();
    }
  });
