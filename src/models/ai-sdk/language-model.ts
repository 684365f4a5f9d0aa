/** A model of the AI SDK, of specification v3 or later. Its own types are not imported, so any version of them fits. */
export interface LanguageModel {
  readonly specificationVersion: string;
  readonly provider: string;
  readonly modelId: string;
  doStream(options: never): PromiseLike<unknown>;
}

export const isLanguageModel = (value: unknown): value is LanguageModel =>
  typeof value === "object" && value !== null && "specificationVersion" in value;

/** 3 for `v3`. */
export const specificationOf = ({ specificationVersion }: LanguageModel) =>
  Number(/^v(\d+)/i.exec(specificationVersion)?.[1] ?? 0);
