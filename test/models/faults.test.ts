import { expect, test } from "vitest";
import { fromResponse } from "../../src/models/errors.ts";

const QUOTA = "You exceeded your current quota. Quota exceeded for metric: generate_content_free_tier_requests, limit:";

test.each([
  [429, `${QUOTA} 0, model: gemini-pro`, { code: "model-quota", retryable: false }],
  [429, `${QUOTA} 10, model: gemini-pro`, { code: "model-rate-limit", retryable: true }],
  [500, "model requires more system memory (12.3 GiB) than is available (7.1 GiB)", { retryable: true, retries: 2 }],
  [400, "Content Exists Risk", { code: "content-refused" }],
  [400, "Input data may contain inappropriate content.", { code: "content-refused" }],
])("a %d that says %j is waited for only if that may help", (status, message, expected) => {
  expect(fromResponse({ id: "compatible/x" }, { status, body: JSON.stringify({ error: { message } }) })).toMatchObject(
    expected,
  );
});
