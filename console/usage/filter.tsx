import { Select } from "../parts/select.tsx";
import type { Query } from "../place.ts";
import { NONE, type UsageScope, useChart } from "./report.ts";

const LABELS = { tenant: "Tenant", agent: "Agent", version: "Version", model: "Model", user: "User" };

/** Any other is reached from the table. */
const MOST_CHOICES = 200;

interface Props {
  name: keyof typeof LABELS;
  query: Query;
  scope: UsageScope;
}

/** A menu of the values that were used, under every filter but its own. */
export function Filter({ name, query, scope }: Props) {
  const { value } = useChart({ ...scope, [name]: undefined, by: [name], largest: "cost", limit: MOST_CHOICES }, 0);
  const options = value?.rows.map((row) => row[name] || NONE).sort() ?? [];
  return <Select label={LABELS[name]} name={name} query={query} unset={`All ${name}s`} options={options} />;
}
