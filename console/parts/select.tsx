import { type Query, refine } from "../place.ts";

interface Props {
  label: string;
  /** The part of the page's query that it sets. */
  name: string;
  query: Query;
  /** What no choice means. */
  unset: string;
  options: readonly (string | undefined)[];
  describe?(option: string): string;
}

export function Select({ label, name, query, unset, options, describe = String }: Props) {
  const value = query[name] ?? "";
  return (
    <select
      aria-label={label}
      class={value && "chosen"}
      value={value}
      onChange={({ currentTarget }) => refine({ [name]: currentTarget.value })}
    >
      <option value="">{unset}</option>
      {[...new Set([...options, value])].map(
        (option) =>
          option && (
            <option key={option} value={option}>
              {describe(option)}
            </option>
          ),
      )}
    </select>
  );
}

/** A day is written as in `2026-01-31`, and is "" while the field is empty or half filled. */
export const DayField = ({
  label,
  value = "",
  onChange,
}: {
  label: string;
  value?: string;
  onChange(day: string): void;
}) => (
  <label class="day">
    {label}
    <input type="date" max="9999-12-31" value={value} onChange={({ currentTarget }) => onChange(currentTarget.value)} />
  </label>
);
