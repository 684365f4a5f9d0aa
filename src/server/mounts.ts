import { a2a } from "./a2a/routes.ts";
import { chat } from "./chat/mount.ts";
import { webConsole } from "./console/mount.ts";
import { review } from "./console/review.ts";
import type { Mount, Services } from "./route.ts";
import { appServer } from "./rpc/socket.ts";

/** The parts of the server that need nothing but its services. */
export const MOUNTS: ((services: Services) => Mount | Promise<Mount>)[] = [appServer, a2a, chat, webConsole, review];
