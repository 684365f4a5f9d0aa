export { scriptedModel } from "./scripted-model.ts";
export { type StoreCase, storeConformance } from "./store-conformance.ts";
