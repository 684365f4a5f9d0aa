import { expect, test } from "vitest";
import { describeUndo } from "../../../src/coding/history/report.ts";

test("an undone turn that no message began is still named", () => {
  const nothing = { files: [], merged: [], kept: [], effects: [], warnings: [] };
  const lines = describeUndo({ ...nothing, action: "undo", turns: [{ seq: 9, prompt: "" }] }, String);
  expect(lines).toEqual(["Undid: a turn with no message, such as the reply to a job's end"]);
});
