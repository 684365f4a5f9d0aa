import { Argument } from "commander";
import { PROVIDER_NAMES, PROVIDERS } from "../models/providers.ts";

/** A provider that takes a key, as a command's argument. */
export const providerArgument = () =>
  new Argument("<provider>", "whose key it is").choices(
    PROVIDER_NAMES.filter((name) => PROVIDERS[name].keyVariables.length > 0),
  );
