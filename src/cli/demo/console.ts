// Fills a store in memory with a month of sample sessions, by really running them, and shows the console on it.

import { type Agent, open, type Runtime } from "../../index.ts";
import { openStore } from "../../store/index.ts";
import { serveHere, showConsole } from "../local-console.ts";
import { inform } from "../output.ts";
import { analyst, auditor, clock, coder, payments, support, time, translator } from "./sample-agents.ts";

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const TENANTS = ["acme", "default", "acme", "northwind", "default"];
const [OLD_CODER, CODER] = [coder("1.4"), coder("1.5")];
const AGENTS = [OLD_CODER, support, analyst, auditor, translator, CODER];
const BUG = "Cart totals are a cent off. Find out why, fix it and ship it.";

export async function demoConsole(flags: { open?: boolean }): Promise<void> {
  inform(
    "These sessions are samples: scripted models, tools that touch nothing, and invented prices. Nothing is kept.",
  );
  const store = await openStore(":memory:");
  const start = () => open({ store, agents: AGENTS, clock });
  const runtime = await start();
  await fillMonth(runtime);
  await fillToday(runtime);
  await crashMidway(await start());
  await runtime.attach("cart-rounding").resume();
  time.past = undefined;
  await runtime
    .session(auditor, "ledger-audit", { tenant: "acme" })
    .send("Check each week's sales against the ledger.");
  await runtime.close();
  await showConsole(flags, serveHere({ store, agents: AGENTS }));
}

async function fillMonth(runtime: Runtime): Promise<void> {
  let count = 0;
  for (let days = 29; days > 0; days--) {
    time.past = Date.now() - days * DAY;
    const isWeekend = new Date(time.past).getUTCDay() % 6 === 0;
    for (let left = isWeekend ? 1 : 2 + (days % 3) + Number(days < 12); left > 0; left--) {
      const tenant = TENANTS[++count % TENANTS.length];
      if (count % 3) {
        await runtime
          .session(support, `ticket-${2400 + count}`, { tenant })
          .run(`Ticket ${2400 + count}: my order arrived broken.`);
        continue;
      }
      const session = runtime.session(days > 12 ? OLD_CODER : CODER, `issue-${300 + count}`, { tenant });
      await session.run(`Issue ${300 + count}: fix the failing cart test.`);
      await session.approve(undefined, { by: "operator" });
      await session.resume();
    }
  }
}

async function fillToday(runtime: Runtime): Promise<void> {
  const run = (minutesAgo: number, agent: Agent, tenant: string, name: string, prompt: string) => {
    time.past = Date.now() - minutesAgo * MINUTE;
    return runtime.session(agent, name, { tenant }).run(prompt);
  };
  await run(190, auditor, "northwind", "year-audit", "Audit every week of last year.");
  await run(95, translator, "acme", "catalogue-fr", "Translate the spring catalogue into French.");
  await run(41, analyst, "northwind", "weekly-report", "Write this week's sales report.");
  payments.flaky = true;
  await run(17, support, "acme", "broken-mugs", "Both mugs in order A-1042 arrived broken.");
  payments.flaky = false;
}

/** Stops a runtime in the middle of a turn, and leaves the turn to another. */
async function crashMidway(runtime: Runtime): Promise<void> {
  time.past = Date.now() - 4 * MINUTE;
  let requests = 0;
  await runtime.session(CODER, "cart-rounding").run(BUG, {
    onEvent: ({ type }) => void (type === "model.requested" && ++requests === 3 && runtime.close({ grace: 0 })),
  });
  await runtime.close();
  time.past += 2500;
}
