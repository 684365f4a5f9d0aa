// The host's side of MCP Apps. An app is shown its call's input and result, and may ask for nothing more.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { theme } from "../theme.ts";

interface App {
  html: string;
  input: unknown;
  result: unknown;
}

const HEIGHT = { first: 200, least: 60, most: 720 };
const METHOD_NOT_FOUND = -32601;

export function AppFrame({ tool, app }: { tool: string; app: App }) {
  const frame = useRef<HTMLIFrameElement>(null);
  const [height, setHeight] = useState(HEIGHT.first);
  useLayoutEffect(() => {
    function onMessage({ source, data }: MessageEvent) {
      const guest = frame.current?.contentWindow;
      if (!guest || source !== guest) return;
      // The frame's origin is opaque, so there is none to name.
      const send = (message: object) => guest.postMessage({ jsonrpc: "2.0", ...message }, "*");
      const { id, method, params } = Object(data);
      switch (method) {
        case "frame-ready":
          return send({ html: app.html });
        case "ui/initialize":
          return send({ id, result: initializeResult() });
        case "ui/notifications/initialized":
          send({ method: "ui/notifications/tool-input", params: { arguments: app.input } });
          return send({ method: "ui/notifications/tool-result", params: app.result });
        case "ui/notifications/size-changed":
          return setHeight((last) => Math.min(Math.max(Number(params?.height) || last, HEIGHT.least), HEIGHT.most));
        case "ui/request-display-mode":
          return send({ id, result: { mode: "inline" } });
        case "ping":
          return send({ id, result: {} });
        default:
          if (id !== undefined && method)
            send({ id, error: { code: METHOD_NOT_FOUND, message: "This host only displays apps." } });
      }
    }
    const changed = { jsonrpc: "2.0", method: "ui/notifications/host-context-changed" };
    const switched = new MutationObserver(() =>
      frame.current?.contentWindow?.postMessage({ ...changed, params: { theme: theme() } }, "*"),
    );
    switched.observe(document.documentElement, { attributeFilter: ["style"] });
    addEventListener("message", onMessage);
    return () => {
      switched.disconnect();
      removeEventListener("message", onMessage);
    };
  }, []);
  return (
    <iframe
      ref={frame}
      title={`The interface of ${tool}`}
      src="console/frame.html"
      sandbox="allow-scripts"
      style={{ height: `${height}px` }}
    />
  );
}

function initializeResult() {
  return {
    protocolVersion: "2026-01-26",
    hostInfo: { name: "perdure-console", version: "1" },
    hostCapabilities: {},
    hostContext: {
      theme: theme(),
      displayMode: "inline",
      availableDisplayModes: ["inline"],
      containerDimensions: { maxHeight: HEIGHT.most },
      locale: navigator.language,
      platform: "web",
    },
  };
}
