/** Proxies close a connection that is silent for long. */
const HEARTBEAT_MS = 15_000;

/**
 * Answers with server-sent events, each given as its text. They are asked for only as fast as the client takes them,
 * so a slow one stalls nobody. A generator that throws cuts the connection, which no client takes for an end.
 */
export function eventStream(follow: (left: AbortSignal) => AsyncGenerator<string>): Response {
  const left = new AbortController();
  const encoder = new TextEncoder();
  let events: AsyncGenerator<string> | undefined;
  const body = new ReadableStream<Uint8Array>(
    {
      start: (controller) => controller.enqueue(encoder.encode("retry: 1000\n\n")),
      async pull(controller) {
        events ??= follow(left.signal);
        const beat = () =>
          !left.signal.aborted && controller.desiredSize === 0 && controller.enqueue(encoder.encode(":\n\n"));
        const heartbeat = setInterval(beat, HEARTBEAT_MS);
        try {
          const { done, value } = await events.next();
          if (left.signal.aborted) return;
          if (!done) return controller.enqueue(encoder.encode(value));
          controller.close();
        } catch (error) {
          controller.error(error);
        } finally {
          clearInterval(heartbeat);
        }
        left.abort();
      },
      cancel: () => left.abort(),
    },
    { highWaterMark: 0 },
  );
  return new Response(body, { headers: { "content-type": "text/event-stream", "x-accel-buffering": "no" } });
}

/** Values as server-sent events, one each. */
export const asEvents = (values: unknown[]) => values.map((value) => `data: ${JSON.stringify(value)}\n\n`).join("");
