import { expect, test } from "vitest";
import { objectionTo } from "../../../src/sandbox/egress/addresses.ts";
import { authorityOf, covers, hostPattern, parseDestination } from "../../../src/sandbox/egress/hosts.ts";

const destination = (text: string) => parseDestination(text, 443) ?? expect.unreachable(text);

test.each([
  ["Example.COM.", "example.com:443"],
  ["bücher.example:80", "xn--bcher-kva.example:80"],
  ["0x7f.1:80", "127.0.0.1:80"],
  ["2130706433", "127.0.0.1:443"],
  ["0177.0.0.1.", "127.0.0.1:443"],
  ["[::FFFF:127.0.0.1]:80", "127.0.0.1:80"],
  ["[0:0:0:0:0:0:0:1]:80", "[::1]:80"],
])("%s is spelt %s", (text, spelling) => expect(authorityOf(destination(text))).toBe(spelling));

test.each([
  "",
  "a b",
  "a.com/x",
  "u@a.com",
  "a.com:0",
  "a.com:65536",
  "a..com",
  "a.com\\.b.com",
  "a%2fb",
  "*.a.com",
  "%2a",
])("%j is no destination", (text) => expect(parseDestination(text, 443)).toBeUndefined());

test.each([
  ["*.example.com", "a.b.EXAMPLE.com", true],
  ["*.example.com", "example.com", false],
  ["*.example.com", "badexample.com", false],
  ["*.example.com", "a.example.com.other.test", false],
  ["*.Example.com.:8443", "a.example.com:8443", true],
  ["example.com:80", "example.com:443", false],
  ["example.com", "example.com:22", true],
  ["::1", "[0::1]:80", true],
  ["*", "anything.test", true],
])("%s covers %s: %s", (entry, text, covered) => expect(covers(hostPattern(entry), destination(text))).toBe(covered));

test.each(["https://example.com", "*example.com", "a.*.com", "*.", "*.0.0.1"])("%j is refused as an entry", (entry) => {
  expect(() => hostPattern(entry)).toThrow(/is not a host/);
});

// These only judge an address. Nothing is connected to.
const judge = (address: string, text: string, entries: string[], serverPorts: number[] = []) =>
  objectionTo(address, destination(text), { allowed: entries.map(hostPattern), serverPorts })?.reason;

test.each([
  ...["127.0.0.2", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"],
  ...["::1", "::", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::"],
])("a public name may not lead to %s", (address) => {
  expect(judge(address, "example.com", ["example.com", "*"])).toBe("private-address");
});

test("a public address passes, and a private one only if it is listed itself", () => {
  expect(judge("93.184.216.34", "example.com", ["example.com"])).toBeUndefined();
  expect(judge("64:ff9b::5db8:d822", "example.com", ["example.com"])).toBeUndefined();
  expect(judge("10.0.0.1", "example.com", ["example.com", "10.0.0.1:443"])).toBeUndefined();
  expect(judge("10.0.0.1", "example.com", ["example.com", "10.0.0.1:80"])).toBe("private-address");
  expect(judge("127.0.0.1", "localhost", ["localhost"])).toBeUndefined();
  expect(judge("127.0.0.1", "localhost", ["*"])).toBe("private-address");
});

test.each(["127.0.0.1", "127.9.9.9", "::1", "0.0.0.0"])(
  "a server's port is closed at %s, even if listed",
  (address) => {
    expect(judge(address, "example.com:7000", [address], [7000])).toBe("own-server");
  },
);
