// What Back and a reload restore besides the address: scrolling, how much was loaded, and what was unfolded.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { here } from "./place.ts";

/** Like `useState`, but the value belongs to the current history entry. It must survive JSON. */
export function useKept<T>(name: string, initial: T): [T, (value: T) => void] {
  const [, redraw] = useState({});
  const { kept } = here();
  function set(value: T) {
    kept[name] = value;
    redraw({});
  }
  return [(kept[name] as T) ?? initial, set];
}

/** Props for a `<details>` that stays as it was left. */
export function keptOpen(name: string, initial = false) {
  const { kept } = here();
  return {
    open: Boolean(kept[`open ${name}`] ?? initial),
    onToggle({ currentTarget }: { currentTarget: HTMLDetailsElement }) {
      kept[`open ${name}`] = currentTarget.open;
    },
  };
}

const NEAR_END_PX = 40;

/**
 * A ref for a scrolling box, which returns to where it was as soon as enough has loaded. One that starts at the end
 * stays there as content arrives, until the person scrolls up or unfolds something. The link that was followed from
 * it gets the focus back.
 */
export function useKeptScroll<Box extends HTMLElement>(name: string, start: 0 | "end" = 0) {
  const ref = useRef<Box>(null);
  const { kept } = here();
  useLayoutEffect(() => {
    const box = ref.current;
    if (!box) return;
    const key = `scroll ${name}`;
    const wanted = () => (kept[key] ?? start) as number | "end";
    const lowest = () => box.scrollHeight - box.clientHeight;
    const isOutOfReach = () => Number(wanted()) > lowest() + 1;
    let isPending = true;
    let last = 0;
    let followed = kept[`link ${name}`] as string | undefined;
    const restore = () => {
      const link = followed && [...box.querySelectorAll("a")].find(({ hash }) => hash === followed);
      if (link) {
        if (document.activeElement?.matches("body, main")) link.focus({ preventScroll: true });
        followed = undefined;
      }
      if (wanted() === "end") box.scrollTop = lowest();
      else if (isPending) box.scrollTop = Number(wanted());
      isPending = isOutOfReach() || !box.clientHeight;
    };
    const record = () => {
      const top = box.scrollTop;
      // The browser also scrolls a box whose content has shrunk.
      isPending = isOutOfReach() && top >= lowest() - 1;
      const follows = lowest() - top < NEAR_END_PX || (wanted() === "end" && top >= last);
      if (!isPending && box.clientHeight) kept[key] = start === "end" && follows ? "end" : top;
      last = top;
    };
    const noteClick = ({ target }: Event) => {
      kept[`link ${name}`] = (target as Element).closest("a")?.hash;
      if (wanted() === "end" && (target as Element).closest("summary, .more")) kept[key] = box.scrollTop;
    };
    const sizes = new ResizeObserver(restore);
    const watchSizes = () => {
      sizes.disconnect();
      for (const element of [box, ...box.children]) sizes.observe(element);
    };
    const children = new MutationObserver(watchSizes);
    const listening = new AbortController();
    box.addEventListener("scroll", record, listening);
    box.addEventListener("click", noteClick, listening);
    children.observe(box, { childList: true });
    watchSizes();
    restore();
    return () => {
      listening.abort();
      children.disconnect();
      sizes.disconnect();
    };
  }, [kept, name]);
  return ref;
}
