import { useEffect, useRef } from "preact/hooks";

/** Acts each time that a value becomes another, but not when it first becomes known. */
export function useAfterChange(value: unknown, act: () => void): void {
  const last = useRef(value);
  useEffect(() => {
    if (last.current !== undefined && last.current !== value) act();
    last.current = value;
  }, [value]);
}
