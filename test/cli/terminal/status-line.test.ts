import { expect, test } from "vitest";
import { statusLines } from "../../../src/cli/terminal/view/status-line.ts";

const usage = { inputTokens: 5000, cachedTokens: 0, outputTokens: 10 };
const line = (facts: object) => statusLines({ planning: false, ...facts }, 200).join();

test("the status line leaves out the context's size while that is unknown", () => {
  expect(line({})).toContain("context 0");
  expect(line({ usage, contextTokens: 5010 })).toContain("context 5k");
  expect(line({ usage, contextTokens: 0 })).not.toContain("context");
});
