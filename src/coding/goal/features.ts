import { messageOf } from "../../core/errors.ts";

/** The namespace of the record that holds a `Goal`. */
export const GOAL = "goal";
/** The namespace of the record that holds the user's latest message to an unfinished goal. */
export const GUIDANCE = "goal.guidance";

export const FEATURES_FILE = ".goal/features.json";
const MAX_FEATURES = 200;

export interface Feature {
  name: string;
  check: string;
  /** Only a run of the check by the runtime sets this. */
  passing: boolean;
}

/** A goal with its frozen features. It has none while it is being planned. */
export interface Goal {
  goal: string;
  features: Feature[];
}

export const isMet = ({ features }: Goal) => features.length > 0 && features.every(({ passing }) => passing);

/** The features in the file's text, or what is wrong with it. */
export function parseFeatures(source: string): Feature[] | string {
  let list: unknown;
  try {
    list = JSON.parse(source.trim());
  } catch (error) {
    return `It is not JSON, or is too long to be read whole: ${messageOf(error)}`;
  }
  if (!Array.isArray(list) || !list.length || list.length > MAX_FEATURES) {
    return `It must be a list of 1 to ${MAX_FEATURES} features.`;
  }
  const isText = (value: unknown) => typeof value === "string" && value.trim() !== "";
  const invalidIndex = list.findIndex((item) => !isText(item?.name) || !isText(item?.check));
  if (invalidIndex >= 0) return `Feature ${invalidIndex + 1} needs a "name" and a "check", both as text.`;
  return list.map(({ name, check }) => ({ name, check, passing: false }));
}
