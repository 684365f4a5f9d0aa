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
