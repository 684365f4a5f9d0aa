import { fuzzyFilter, Input, matchesKey, parseKey } from "@earendil-works/pi-tui";
import { type Block, clip, paragraph, safe } from "./layout.ts";
import { bold, cyan, dim, plain, yellow } from "./theme.ts";

export interface Choice<T> {
  label: string;
  hint?: string;
  /** A key that picks it at once. Its number does too. */
  key?: string;
  value: T;
}

export interface Question {
  title: string;
  body?: Block;
  /** What Esc does, if not "cancel". */
  escape?: string;
  /** Withdraws the question without an answer. */
  signal?: AbortSignal;
}

/** Replaces the editor until it is answered. */
export interface Dialog<T> {
  question: Question;
  keys: string;
  lines(width: number): string[];
  press(data: string, answer: (value: T) => void): void;
}

const VISIBLE = 8;
/** Someone who types text at a menu has not seen it. Their keys, Enter included, choose nothing until they pause. */
const STRAY_KEYS_MS = 1500;

export function dialogLines({ question, keys, lines }: Dialog<unknown>, width: number, rows: number): string[] {
  const head = [
    cyan("─".repeat(width)),
    ...paragraph(safe(question.title), width, "  ", bold),
    ...(question.body?.({ width, unfolded: true }) ?? []),
  ];
  const foot = [
    "",
    ...lines(width),
    "",
    ...paragraph(`${keys} · esc ${question.escape ?? "cancel"}`, width, "  ", dim),
  ];
  const caution = paragraph(
    "This is taller than the screen. Scroll up to read all of it.",
    width,
    yellow("↑ "),
    yellow,
  );
  return [...head, ...(head.length + foot.length > rows ? caution : []), ...foot];
}

/** A few choices, each shown whole. */
export function menu<T>(question: Question, choices: Choice<T>[]): Dialog<T> {
  let selected = 0;
  let strayAt = 0;
  return {
    question,
    keys: "↑↓ move · enter choose",
    lines: (width) =>
      choices.flatMap(({ label, hint, key }, index) => {
        const style = index === selected ? cyan : plain;
        const text = [style(safe(label)), key && dim(`(${key})`), hint && dim(`· ${safe(hint)}`)]
          .filter(Boolean)
          .join(" ");
        return paragraph(text, width, style(`${index === selected ? "❯" : " "} ${index + 1}. `));
      }),
    press(data, answer) {
      const name = parseKey(data);
      const picked = choices.find(({ key }, index) =>
        name === "enter" ? index === selected : name !== undefined && [key, `${index + 1}`].includes(name),
      );
      if (picked && Date.now() - strayAt > STRAY_KEYS_MS) return answer(picked.value);
      strayAt = stepOf(data) ? 0 : Date.now();
      selected = moved(selected, data, choices.length);
    },
  };
}

/** Any number of choices, which typing narrows. */
export function search<T>(question: Question, choices: Choice<T>[]): Dialog<T> {
  const input = new Input({ prompt: "  ", placeholder: "Type to search", placeholderStyle: dim });
  input.focused = true;
  let found = choices;
  let selected = 0;
  return {
    question,
    keys: "↑↓ move · enter choose",
    lines(width) {
      const first = Math.max(0, selected - VISIBLE + 1);
      const rows = found.slice(first, first + VISIBLE).map(({ label, hint = "" }, index) => {
        const text = first + index === selected ? cyan(`❯ ${safe(label)}`) : `  ${safe(label)}`;
        return clip(`${text}  ${dim(safe(hint))}`.replaceAll("\n", " "), width);
      });
      const position = found.length > VISIBLE ? [dim(`  ${selected + 1} of ${found.length}`)] : [];
      return [...input.render(width), ...(rows.length > 0 ? rows : [dim("  No match")]), ...position];
    },
    press(data, answer) {
      const picked = found[selected];
      if (matchesKey(data, "enter")) return picked && answer(picked.value);
      const before = input.getValue();
      input.handleInput(data);
      if (input.getValue() === before) selected = moved(selected, data, found.length);
      else {
        found = fuzzyFilter(choices, input.getValue(), ({ label, hint = "" }) => `${label} ${hint}`);
        selected = 0;
      }
    },
  };
}

/** One line of text. */
export function field(question: Question, { placeholder = "", secret = false } = {}): Dialog<string> {
  const input = new Input({ prompt: "❯ ", placeholder, placeholderStyle: dim });
  input.focused = true;
  return {
    question,
    keys: "enter send",
    lines: (width) => (secret ? [clip(`❯ ${"•".repeat(input.getValue().length)}`, width)] : input.render(width)),
    press: (data, answer) => (matchesKey(data, "enter") ? answer(input.getValue().trim()) : input.handleInput(data)),
  };
}

const STEPS: Record<string, number> = { up: -1, "ctrl+p": -1, down: 1, "ctrl+n": 1, "ctrl+r": 1, tab: 1 };
const stepOf = (data: string) => STEPS[parseKey(data) ?? ""] ?? 0;
const moved = (selected: number, data: string, count: number) => (selected + stepOf(data) + count) % (count || 1);
