// Runs before each test file, so that code in the test's own process meets none of the developer's keys or settings.

import { mkdirSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, inject } from "vitest";

const SETTINGS = /^(npm_config_|PIP_|XDG_CONFIG_HOME$|PERDURE_(HOME|STORE|OBJECTS)$)|_(API_KEY|BASE_URL)$/i;

// Sandboxes have a /tmp of their own, so a test of what they hide would pass there for the wrong reason.
const scratch = join(inject("realHome"), ".cache", "perdure-tests");
mkdirSync(scratch, { recursive: true });
const home = realpathSync(mkdtempSync(join(scratch, "/")));
process.env.HOME = home;
for (const name of Object.keys(process.env)) if (SETTINGS.test(name)) delete process.env[name];

afterAll(() => rmSync(home, { recursive: true, force: true, maxRetries: 5 }));
