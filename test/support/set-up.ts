// Runs before each test file.

import { afterAll } from "vitest";
import { beginFile, endFile } from "./test-file.ts";

beginFile();
afterAll(endFile);
