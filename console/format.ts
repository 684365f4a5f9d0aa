const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const compact = (count: number) => COMPACT.format(count);
export const grouped = (count: number) => count.toLocaleString("en");
export const percent = (share: number) => `${Math.round(share * 100)}%`;
export const counted = (count: number, noun: string) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

export function dollars(cost?: number): string {
  if (cost === undefined) return "–";
  const digits = cost > 0 && cost < 0.01 ? 4 : 2;
  return `$${cost.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function duration(milliseconds: number): string {
  const units = [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
    ["s", 1000],
  ] as const;
  const [unit, size] = units.find(([, size]) => milliseconds >= size) ?? ["ms", 1];
  const amount = milliseconds / size;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${unit}`;
}

export function ago(time: number): string {
  const past = Date.now() - time;
  return past < 60_000 ? "just now" : `${duration(past).replace(/\.\d/, "")} ago`;
}

export const dayName = (day: string) =>
  new Date(day).toLocaleDateString("en", { dateStyle: "medium", timeZone: "UTC" });

export const pretty = (value: unknown) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

/** What a call is about, in a line: its input's first text. */
export function gist(input: unknown): string {
  const values = typeof input === "object" && input ? Object.values(input) : [input];
  return String(values.find((value) => typeof value === "string") ?? "").slice(0, 200);
}

/** Spells out the characters that would hide or reorder part of what a person is asked to approve. */
export const visible = (text: string) =>
  text.replace(
    /(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu,
    (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`,
  );
