import { expect, test } from "vitest";
import { lostEnvironment, missingVariables, requiredVariables } from "../../src/daemon/environment.ts";

test("a session that lost its environment names all that a shell needs to resume it", () => {
  const env = { OPENAI_BASE_URL: "http://127.0.0.1:1/v1", OPENAI_API_KEY: "made-up-key" };
  const missing = missingVariables(requiredVariables(["openai/mock"], env), {});
  expect(lostEnvironment("s", missing).message).toMatch(
    /OPENAI_BASE_URL and OPENAI_API_KEY, which were .* has them, run: perdure resume s\n.*perdure login openai$/,
  );
});
