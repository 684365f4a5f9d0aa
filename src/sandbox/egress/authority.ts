import { generateKeyPair, randomBytes } from "node:crypto";
import { isIP } from "node:net";
import { createSecureContext, type SecureContext } from "node:tls";
import { promisify } from "node:util";
import forge from "node-forge";

/** A certificate authority for one proxy. Its key exists only in this process's memory. */
export interface Authority {
  /** In PEM, for the sandbox to trust. */
  certificate: string;
  /** What the proxy needs to answer as this host. */
  contextFor(host: string): SecureContext;
}

const DAY = 86_400_000;
const MAX_CACHED_HOSTS = 100;
const NAME = [{ name: "commonName", value: "Perdure egress proxy" }];
const SAN = { dns: 2, ip: 7 };

async function newKeys() {
  const { privateKey: pem } = await promisify(generateKeyPair)("rsa", {
    modulusLength: 2048,
    publicKeyEncoding: { type: "spki", format: "pem" },
    privateKeyEncoding: { type: "pkcs1", format: "pem" },
  });
  const privateKey = forge.pki.privateKeyFromPem(pem);
  return { pem, privateKey, publicKey: forge.pki.setRsaPublicKey(privateKey.n, privateKey.e) };
}

type Keys = Awaited<ReturnType<typeof newKeys>>;
/** Making them takes up to a second, so a process does it once for all its proxies. */
let keys: Promise<[Keys, Keys]> | undefined;

export async function createAuthority(): Promise<Authority> {
  keys ??= Promise.all([newKeys(), newKeys()]);
  const [ownKeys, hostKeys] = await keys;

  function issue(subject: typeof NAME, publicKey: forge.pki.rsa.PublicKey, extensions: object[]) {
    const certificate = forge.pki.createCertificate();
    certificate.publicKey = publicKey;
    certificate.serialNumber = `01${randomBytes(15).toString("hex")}`;
    certificate.validity = { notBefore: new Date(Date.now() - DAY), notAfter: new Date(Date.now() + 365 * DAY) };
    certificate.setSubject(subject);
    certificate.setIssuer(NAME);
    certificate.setExtensions([{ name: "subjectKeyIdentifier" }, ...extensions]);
    certificate.sign(ownKeys.privateKey, forge.md.sha256.create());
    return certificate;
  }

  // Python 3.13 verifies strictly: it wants these usages, and the key identifiers.
  const root = issue(NAME, ownKeys.publicKey, [
    { name: "basicConstraints", critical: true, cA: true, pathLenConstraint: 0 },
    { name: "keyUsage", critical: true, keyCertSign: true, cRLSign: true },
  ]);

  function newContext(host: string): SecureContext {
    const certificate = issue([{ name: "organizationName", value: "Perdure" }], hostKeys.publicKey, [
      { name: "keyUsage", critical: true, digitalSignature: true, keyEncipherment: true },
      { name: "extKeyUsage", serverAuth: true },
      { name: "subjectAltName", altNames: [isIP(host) ? { type: SAN.ip, ip: host } : { type: SAN.dns, value: host }] },
      { name: "authorityKeyIdentifier", keyIdentifier: root.generateSubjectKeyIdentifier().getBytes() },
    ]);
    return createSecureContext({ key: hostKeys.pem, cert: forge.pki.certificateToPem(certificate) });
  }

  const contexts = new Map<string, SecureContext>();
  return {
    certificate: forge.pki.certificateToPem(root),
    contextFor(host) {
      if (contexts.size > MAX_CACHED_HOSTS) contexts.clear();
      const context = contexts.get(host) ?? newContext(host);
      contexts.set(host, context);
      return context;
    },
  };
}
