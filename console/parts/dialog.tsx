import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Icon } from "./icon.tsx";

/** The browser's own, which holds the focus, closes on Escape and gives the focus back. */
export function Dialog(props: { title: string; drawer?: boolean; onClose(): void; children: ComponentChildren }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    // Back removes the dialog without closing it.
    return () => queueMicrotask(() => opener?.focus({ preventScroll: true }));
  }, []);
  return (
    <dialog
      ref={dialog}
      class={props.drawer ? "drawer" : undefined}
      aria-label={props.title}
      onClose={props.onClose}
      {...{ closedby: "any" }}
    >
      <header>
        <h2>{props.title}</h2>
        <button type="button" class="quiet" aria-label="Close" onClick={() => dialog.current?.close()}>
          <Icon name="close" />
        </button>
      </header>
      {props.children}
    </dialog>
  );
}
