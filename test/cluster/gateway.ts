import { once } from "node:events";
import { connect, createSecureServer, type IncomingHttpHeaders, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";
import type { World } from "../support/world.ts";

const KEY = "the-right-key";
const UNAUTHENTICATED = "16";

/** Stands before Temporal as a hosted one's front does: it ends TLS, and wants a client's certificate and a key. */
export async function startGateway(world: World, temporal: string) {
  const issue = (name: string, more: string) =>
    world.shell(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${name} \
      -keyout ${name}.key -out ${name}.pem ${more} 2>&1`);
  issue("authority", "");
  const leaf = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE";
  issue("server", `${leaf} -addext subjectAltName=DNS:temporal.test`);
  issue("client", leaf);

  const behind = connect(`http://${temporal}`).on("error", () => {});
  const [key, cert, ca] = ["server.key", "server.pem", "authority.pem"].map((name) => world.read(name));
  const server = createSecureServer({ key, cert, ca, requestCert: true }).on(
    "stream",
    (near: ServerHttp2Stream, headers) => {
      near.on("error", () => {});
      if (headers.authorization !== `Bearer ${KEY}`) {
        const refusal = { "grpc-status": UNAUTHENTICATED, "grpc-message": "The key is wrong" };
        return near.respond({ "content-type": "application/grpc", ...refusal }, { endStream: true });
      }
      const far = near.pipe(behind.request({ ...headers, ":scheme": "http" })).on("error", () => near.close());
      let trailers: IncomingHttpHeaders = {};
      far.on("trailers", (sent) => {
        trailers = sent;
      });
      far.on("response", (response) => {
        if (near.destroyed) return;
        if (response["grpc-status"]) return near.respond(response, { endStream: true });
        near.respond(response, { waitForTrailers: true });
        far.pipe(near).on("wantTrailers", () => near.sendTrailers(trailers));
      });
      near.on("close", () => far.destroy());
    },
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    behind.destroy();
  });
  const settings = {
    TEMPORAL_API_KEY: KEY,
    TEMPORAL_TLS_SERVER_NAME: "temporal.test",
    TEMPORAL_TLS_SERVER_CA_CERT_PATH: world.path("authority.pem"),
    TEMPORAL_TLS_CLIENT_CERT_PATH: world.path("client.pem"),
    TEMPORAL_TLS_CLIENT_KEY_PATH: world.path("client.key"),
  };
  return { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, settings };
}
