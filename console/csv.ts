type Value = string | number;

/**
 * Where a spreadsheet would see a formula begin. One that splits at semicolons ignores our quotes, so for it a cell
 * can also begin after a semicolon or a line break.
 */
const FORMULA = /(^|[;\r\n])(?=[^\S\r\n]*"*[=+\-@＝＋－＠])/g;

const field = (value: Value) =>
  typeof value === "number" ? value : `"${value.replace(FORMULA, "$1'").replaceAll('"', '""')}"`;

/** Saves rows as RFC 4180 CSV. The byte order mark tells Excel that it is UTF-8. */
export function downloadCsv(name: string, rows: Value[][]): void {
  const lines = rows.map((row) => `${row.map(field).join(",")}\r\n`);
  const url = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
