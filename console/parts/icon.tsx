const PATHS = {
  sessions: "M4 6h16M4 12h16M4 18h10",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  usage: "M5 20v-8M12 20V4M19 20V9",
  search: "M11 4a7 7 0 100 14 7 7 0 000-14zM16 16l5 5",
  theme: "M20 14.5A8.5 8.5 0 019.5 4 8.5 8.5 0 1020 14.5z",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  alert: "M12 4l9 16H3zM12 10v4M12 17v.1",
  send: "M12 19V5M6 11l6-6 6 6",
  open: "M9 6l6 6-6 6",
  crash: "M13 3L5 14h6l-1 7 8-11h-6z",
};

export type IconName = keyof typeof PATHS;

export const Icon = ({ name }: { name: IconName }) => (
  <svg class={`icon ${name}-icon`} viewBox="0 0 24 24" aria-hidden="true">
    <path d={PATHS[name]} />
  </svg>
);
