export { type CrashReport, crashTest, type World } from "./crash-test.ts";
export { scriptedModel } from "./scripted-model.ts";
export { type StoreCase, storeConformance } from "./store-conformance.ts";
export { virtualClock } from "./virtual-clock.ts";
