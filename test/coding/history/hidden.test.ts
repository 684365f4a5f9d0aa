import { expect, test } from "vitest";
import { hiddenIn } from "../../../src/coding/history/hidden.ts";

test("a protected folder hides its files, but not those of a workspace inside it", () => {
  const inside = hiddenIn({ workspace: "/home-of-perdure/tenants/a", protectedPaths: ["/home-of-perdure"] });
  const around = hiddenIn({ workspace: "/project", protectedPaths: ["/project/state"] });
  expect(inside("/home-of-perdure/tenants/a/file")).toBe(false);
  expect([around("/project/state/store.db"), around("/project/file")]).toEqual([true, false]);
});
