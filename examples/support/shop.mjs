// The app's own data, which knows nothing of agents. A file stands for the payment service.

import { appendFile, readFile } from "node:fs/promises";
import { setTimeout as delay } from "node:timers/promises";

export const CUSTOMERS = {
  "customer-a": { name: "Customer A", orders: [{ order: "A-17", item: "Espresso machine", dollars: 240 }] },
  "customer-b": { name: "Customer B", orders: [{ order: "B-42", item: "Desk lamp", dollars: 35 }] },
};

/** `latency` is the time that it takes to answer a payment, in milliseconds. */
export function bank(ledger, latency) {
  const refunds = async () =>
    (await readFile(ledger, { encoding: "utf8", flag: "a+" }))
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  return {
    refunds,
    /** The money goes at once and the answer comes later, which leaves time to kill the server in between. */
    async pay(refund) {
      await appendFile(ledger, `${JSON.stringify(refund)}\n`);
      await delay(latency);
    },
  };
}

/** A PDF of one page. */
export function invoiceOf({ order, item, dollars }) {
  const page = `BT /F1 20 Tf 72 720 Td (Invoice ${order}) Tj /F1 12 Tf 0 -32 Td (${item}: $${dollars}) Tj ET`;
  const objects = [
    "<< /Type /Catalog /Pages 2 0 R >>",
    "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
    "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources << /Font << /F1 5 0 R >> >> >>",
    `<< /Length ${page.length} >>\nstream\n${page}\nendstream`,
    "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
  ];
  let pdf = "%PDF-1.4\n";
  let index = "xref\n0 6\n0000000000 65535 f \n";
  for (const [n, object] of objects.entries()) {
    index += `${String(pdf.length).padStart(10, "0")} 00000 n \n`;
    pdf += `${n + 1} 0 obj\n${object}\nendobj\n`;
  }
  return Buffer.from(`${pdf}${index}trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n${pdf.length}\n%%EOF\n`);
}
