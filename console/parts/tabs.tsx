interface Props<Name extends string> {
  /** Those that are offered, in order. */
  names: Name[];
  labels: Record<Name, string>;
  chosen: Name;
  onChoose(name: Name): void;
}

export const Tabs = <Name extends string>({ names, labels, chosen, onChoose }: Props<Name>) => (
  <div class="tabs" data-count={names.length}>
    {names.map((name) => (
      <button key={name} type="button" data-tab={name} aria-pressed={name === chosen} onClick={() => onChoose(name)}>
        {labels[name]}
      </button>
    ))}
  </div>
);
