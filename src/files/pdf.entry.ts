// Reads one PDF, on a thread of its own. It sends the number of pages, and then each page's text.

import { parentPort, workerData } from "node:worker_threads";
import { getDocumentProxy } from "unpdf";

async function read(data: Uint8Array): Promise<void> {
  const pdf = await getDocumentProxy(data, { verbosity: 0, isEvalSupported: false });
  parentPort?.postMessage(pdf.numPages);
  for (let number = 1; number <= pdf.numPages; number++) {
    const page = await pdf.getPage(number);
    const { items }: { items: { str?: string; hasEOL?: boolean }[] } = await page.getTextContent();
    const text = items.map(({ str = "", hasEOL }) => (hasEOL ? `${str}\n` : str)).join("");
    // Form field values are not part of the page's text.
    const fields: { fieldName?: string; fieldValue?: unknown }[] = await page.getAnnotations();
    const filled = fields.filter(({ fieldValue }) => fieldValue && fieldValue !== "Off");
    parentPort?.postMessage(
      [text, ...filled.map(({ fieldName, fieldValue }) => `${fieldName}: ${fieldValue}`)].join("\n").trim(),
    );
    page.cleanup();
  }
}

read(workerData).finally(() => process.exit());
