import type { Reporter, TestCase, Vitest } from "vitest/node";

/** The test's outermost suite that was skipped whole, or else the test. */
function skippedName(test: TestCase): string {
  let { name } = test;
  for (let suite = test.parent; suite.type === "suite"; suite = suite.parent) {
    if (suite.state() === "skipped") name = suite.name;
  }
  return `${test.module.relativeModuleId}: ${name}`;
}

/** Names what was skipped, which Vitest only counts. With PERDURE_NO_SKIP, a skip fails the run. */
export function skips(): Reporter {
  let vitest: Vitest;
  return {
    onInit(given) {
      vitest = given;
    },
    onTestRunEnd(modules) {
      const names = new Set(modules.flatMap(({ children }) => [...children.allTests("skipped")].map(skippedName)));
      if (!names.size || vitest.config.testNamePattern) return;
      vitest.logger.log(["Skipped:", ...names].join("\n  "));
      if (!process.env.PERDURE_NO_SKIP) return;
      vitest.logger.error("PERDURE_NO_SKIP is set, so a skipped test fails the run.");
      process.exitCode = 1;
    },
  };
}
