import type { Mount, Services } from "./route.ts";

/** The parts of the server that need nothing but its services. */
export const MOUNTS: ((services: Services) => Mount | Promise<Mount>)[] = [];
