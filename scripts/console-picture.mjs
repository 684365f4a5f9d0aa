// Makes docs/images/console.png: the real coding agent on a small project, with a scripted model.

import { randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { codingAgent } from "../dist/coding/index.js";
import { createServer } from "../dist/server/index.js";
import { scriptedModel } from "../dist/testing/index.js";
import { launchChromium } from "./chromium.mjs";

const FILES = {
  "src/cart.ts": `import { round, sum } from "./numbers.ts";

export interface Line {
  price: number;
  tax: number;
}

/** What the customer pays. */
export function total(lines: Line[]): number {
  return sum(lines.map((line) => round(line.price * line.tax)));
}
`,
  "src/invoice.ts": `import { total } from "./cart.ts";
import { round } from "./numbers.ts";

export const due = (order: Order) => round(total(order.lines) - order.paid);
`,
  "src/numbers.ts": "export const round = (amount: number) => Math.round(amount * 100) / 100;\n",
  "src/legacy-totals.ts": "// Replaced by cart.ts.\nexport const VAT = 1.2;\n",
};
const TEST = `test("a total is rounded once", () => {
  expect(total(Array(3).fill({ price: 16.66, tax: 1.2 }))).toBe(59.98);
});
`;
const CALLS = [
  [
    "bash",
    {
      command:
        "sed -i 's/sum(lines.map((line) => round(\\(.*\\))));/round(sum(lines.map((line) => \\1)));/' src/cart.ts",
    },
  ],
  [
    "bash",
    { command: "mv src/numbers.ts src/money.ts && sed -i 's/numbers.ts/money.ts/' src/*.ts && rm src/legacy-*" },
  ],
  ["write", { path: "test/cart.test.ts", content: TEST }],
];

const root = mkdtempSync(join(tmpdir(), "perdure-picture-"));
process.env.PERDURE_HOME = join(root, "home");
const workspace = join(root, "shop");
for (const [path, text] of Object.entries(FILES)) {
  mkdirSync(dirname(join(workspace, path)), { recursive: true });
  writeFileSync(join(workspace, path), text);
}
const model = scriptedModel(({ step }) => {
  const [name, input] = CALLS[step] ?? [];
  return name ? { calls: [{ name, input }] } : { text: "Totals now round once." };
});
const coder = codingAgent({ model, workspace });
const token = randomUUID();
const server = await createServer({ store: ":memory:", agents: [coder], token });
const browser = await launchChromium();
try {
  await server.runtime.session(coder, "cart-rounding").run("Cart totals are a cent off. Find out why, and fix it.");
  const page = await browser.newPage({ viewport: { width: 1440, height: 960 }, deviceScaleFactor: 1.25 });
  await page.goto(`${await server.listen()}/#token=${token}`);
  await page.getByRole("link", { name: "Cart totals" }).click();
  await page.getByRole("button", { name: "Changes" }).click();
  await page.getByRole("button", { name: "Comment on line 10" }).click();
  await page.getByRole("textbox", { name: "Message" }).fill("Refunds use this too. Do they still add up?");
  await page.getByText("Replaced by cart.ts").waitFor();
  await page.screenshot({ path: "docs/images/console.png" });
} finally {
  await browser.close();
  await server.close();
  rmSync(root, { recursive: true, force: true });
}
