export const MAX_COLUMNS = 2000;
export const LINE_CUT = ` [line cut after ${MAX_COLUMNS} characters]`;

/** The first `length` characters, less the half of a surrogate pair that the cut would leave. */
const startOf = (text: string, length: number) => text.slice(0, length).replace(/[\uD800-\uDBFF]$/, "");

/** A line of a file, as the model is shown it. */
export function numbered(number: number, line: string): string {
  const cut = line.length > MAX_COLUMNS ? LINE_CUT : "";
  return `${number}\t${startOf(line, MAX_COLUMNS)}${cut}`;
}

/** Git's test of whether a file is text. */
export const isBinary = (bytes: Buffer) => bytes.subarray(0, 8000).includes(0);

export const OR_ENCODED = "or text that is not UTF-8, such as UTF-16. Use a command, such as file or iconv";
