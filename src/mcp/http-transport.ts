import { isJSONRPCRequest, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

/** The code of an error that is made here, and that no server sent. */
export const STREAM_CUT = -31999;

type Send = StreamableHTTPClientTransport["send"];

/** Fails a request whose stream ended for good with no answer. The SDK would leave it waiting for its timeout. */
export class HttpTransport extends StreamableHTTPClientTransport {
  override send(...[message, options]: Parameters<Send>): Promise<void> {
    if (!isJSONRPCRequest(message)) return super.send(message, options);
    const error = { code: STREAM_CUT, message: "the connection ended before the answer came" };
    // If the answer did come, the SDK ignores this second one.
    const onRequestStreamEnd = () => this.onmessage?.({ jsonrpc: "2.0", id: message.id, error });
    return super.send(message, { onRequestStreamEnd, ...options });
  }
}
