import { type Query, replaceQuery } from "../place.ts";

interface Props {
  label: string;
  /** The part of the page's query that it sets. */
  name: string;
  query: Query;
  /** What no choice means. */
  unset: string;
  options: readonly (string | undefined)[];
}

export function Select({ label, name, query, unset, options }: Props) {
  const value = query[name] ?? "";
  return (
    <select
      aria-label={label}
      class={value && "chosen"}
      value={value}
      onChange={({ currentTarget }) => replaceQuery({ [name]: currentTarget.value })}
    >
      <option value="">{unset}</option>
      {[...new Set([...options, value])].map(
        (option) =>
          option && (
            <option key={option} value={option}>
              {option}
            </option>
          ),
      )}
    </select>
  );
}

interface DayProps {
  label: string;
  value?: string;
  onChange(day: string): void;
}

/** A day is written as in `2026-01-31`, and is "" while the field is empty or half filled. */
export const DayField = ({ label, value = "", onChange }: DayProps) => (
  <label class="day">
    {label}
    <input type="date" max="9999-12-31" value={value} onChange={({ currentTarget }) => onChange(currentTarget.value)} />
  </label>
);
