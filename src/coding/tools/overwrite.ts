/** The bytes for a file's new text. `read` shows neither line ends nor a byte order mark, so the file keeps its own. */
export function overwrite(before: Buffer | undefined, text: string): Buffer {
  if (!before) return Buffer.from(text);
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[before.toString("hex", 0, 2)] ?? "utf-8";
  const old = new TextDecoder(encoding, { ignoreBOM: true }).decode(before);
  const mark = old.startsWith("\uFEFF") || text.startsWith("\uFEFF") ? "\uFEFF" : "";
  const whole = mark + withLineEndsOf(old.replace(/^\uFEFF/, ""), text.replace(/^\uFEFF/, ""));
  if (encoding === "utf-8") return Buffer.from(whole);
  const bytes = Buffer.from(whole, "utf16le");
  return encoding === "utf-16be" ? bytes.swap16() : bytes;
}

/** An existing line keeps its line end, and a new one gets the most common. Text with CRLFs is left alone. */
function withLineEndsOf(old: string, text: string): string {
  if (text.includes("\r\n") || !old.includes("\r\n")) return text;
  const ends = new Map<string, string[]>();
  let crlfMajority = 0;
  for (const line of old.split("\n").slice(0, -1).reverse()) {
    const isWindows = line.endsWith("\r");
    const bare = isWindows ? line.slice(0, -1) : line;
    if (!ends.has(bare)) ends.set(bare, []);
    ends.get(bare)?.push(isWindows ? "\r\n" : "\n");
    crlfMajority += isWindows ? 1 : -1;
  }
  const lines = text.split("\n");
  const last = lines.pop();
  return lines.map((line) => line + (ends.get(line)?.pop() ?? (crlfMajority >= 0 ? "\r\n" : "\n"))).join("") + last;
}
