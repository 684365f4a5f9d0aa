import {
  createJSONRPCErrorResponse,
  isJSONRPCRequest,
  isJSONRPCResponse,
  JSONRPCClient,
  JSONRPCErrorCode,
  JSONRPCServer,
} from "json-rpc-2.0";
import { codeOf, messageOf } from "../../core/errors.ts";
import { parseJson } from "../body.ts";

const { ParseError, InvalidRequest, InvalidParams, InternalError } = JSONRPCErrorCode;

/** Either end of a connection may ask the other. It takes messages with or without the `jsonrpc` field. */
export class RpcPeer {
  readonly #server = new JSONRPCServer({ errorListener: () => {} });
  readonly #client: JSONRPCClient;
  readonly #send: (message: object) => void;
  #lastId = 0;

  constructor(send: (message: object) => void) {
    this.#send = send;
    this.#client = new JSONRPCClient(send);
    this.#server.mapErrorToJSONRPCErrorResponse = (id, error) => {
      const code = codeOf(error, "unexpected");
      const ours = /^(unexpected$|store-)/.test(code) ? InternalError : InvalidRequest;
      return createJSONRPCErrorResponse(id, code === "invalid-params" ? InvalidParams : ours, messageOf(error), {
        code,
      });
    };
  }

  serve(method: string, handle: (params: unknown) => unknown): void {
    this.#server.addMethod(method, handle);
  }

  notify(method: string, params: object): void {
    this.#client.notify(method, params);
  }

  /** The result is undefined if the client answers with an error. */
  request(method: string, params: object): { id: number; result: PromiseLike<unknown>; forget(): void } {
    const id = ++this.#lastId;
    const response = this.#client.requestAdvanced({ jsonrpc: "2.0", id, method, params });
    const forget = () => this.#client.receive(createJSONRPCErrorResponse(id, InternalError, "No longer asked."));
    return { id, result: response.then(({ result }) => result), forget };
  }

  /** Resolves once a request has been answered. */
  async receive(bytes: Uint8Array): Promise<void> {
    let message: { id?: string | number };
    try {
      message = { ...Object(parseJson(bytes)), jsonrpc: "2.0" };
    } catch (error) {
      return this.#send(createJSONRPCErrorResponse(null, ParseError, messageOf(error)));
    }
    if (isJSONRPCResponse(message)) return this.#client.receive(message);
    if (!isJSONRPCRequest(message)) return this.refuse("Send one object with a method, a result or an error.");
    const response = await this.#server.receive(message);
    if (response) this.#send(response);
  }

  refuse(reason: string): void {
    this.#send(createJSONRPCErrorResponse(null, InvalidRequest, reason));
  }
}
