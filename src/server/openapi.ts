import { z } from "zod";
import { type Route, route } from "./route.ts";
import { Problem } from "./routes/shapes.ts";

const Refusal = z.object({ error: Problem }).meta({ id: "Refusal" });

/** A session's name. JSON Schema's patterns have no portable class of letters, so this leaves out only ASCII's others. */
const NAME = { type: "string", minLength: 1, maxLength: 128, pattern: "^[^\\x00-\\x2c./:-@\\x5b-\\x5e`{-\\x7f]+$" };

/** Converts schemas, and collects those that have an `id` as the document's components. */
class Schemas {
  readonly named: Record<string, unknown> = {};

  of(schema: z.ZodType): z.core.JSONSchema.JSONSchema {
    const converted = z.toJSONSchema(z.object({ schema }), {
      io: "input",
      override({ zodSchema, jsonSchema }) {
        // `z.stringbool()`, as in `?follow=true`.
        if (zodSchema instanceof z.ZodCodec && zodSchema.out instanceof z.ZodBoolean) jsonSchema.type = "boolean";
      },
    });
    const { properties, $defs } = JSON.parse(JSON.stringify(converted).replaceAll("#/$defs/", "#/components/schemas/"));
    Object.assign(this.named, $defs);
    return properties.schema;
  }

  asJson(schema: z.ZodType) {
    return { "application/json": { schema: this.of(schema) } };
  }
}

/** The route that describes the others, and itself. */
export function openApiRoute(others: Route[]): Route {
  const own: Route = route({
    method: "GET",
    path: "/v1/openapi.json",
    summary: "Describe the API",
    scope: "read",
    handle: () => describe([...others, own]),
  });
  return own;
}

function describe(routes: Route[]) {
  const schemas = new Schemas();
  const paths: Record<string, Record<string, unknown>> = {
    "/healthz": {
      get: {
        operationId: "health",
        summary: "Tell whether the process lives or, with ?ready, whether it can take requests",
        security: [],
        parameters: [{ in: "query", name: "ready", schema: { type: "string" } }],
        responses: { 200: { description: "It does." }, 503: { description: "It is closing, or has no store." } },
      },
    },
  };
  for (const one of routes) {
    const path = one.path.replace(/:(\w+)/g, "{$1}");
    paths[path] = { ...paths[path], [one.method.toLowerCase()]: operationOf(one, schemas) };
  }
  return {
    openapi: "3.1.0",
    info: { title: "Perdure", version: "1" },
    security: [{ token: [] }],
    components: {
      securitySchemes: { token: { type: "http", scheme: "bearer" } },
      responses: {
        Refusal: { description: "A stable code, with the cause and the remedy.", content: schemas.asJson(Refusal) },
      },
      schemas: schemas.named,
    },
    paths,
  };
}

/** A server-sent event whose `data` is JSON of this schema. */
const sentEvent = (contentSchema: object) => ({
  type: "object",
  properties: { id: { type: "string" }, data: { type: "string", contentMediaType: "application/json", contentSchema } },
});

function operationOf(route: Route, schemas: Schemas) {
  const { method, path, summary, scope, endUsers, body, query, headers = {}, answers, streams, status } = route;
  const text = { type: "string" };
  const { properties = {}, required = [] } = query ? schemas.of(query) : {};
  const parameters = [
    ...[...path.matchAll(/:(\w+)/g)].map(([, name]) => ({
      in: "path",
      name,
      required: true,
      schema: name === "name" ? NAME : text,
    })),
    ...Object.entries(properties).map(([name, schema]) => ({
      in: "query",
      name,
      required: required.includes(name),
      schema,
    })),
    ...Object.entries(headers).map(([name, description]) => ({ in: "header", name, description, schema: text })),
  ];
  const content =
    typeof answers === "string"
      ? { [answers]: { schema: streams && sentEvent(schemas.of(streams)) } }
      : schemas.asJson(answers ?? z.looseObject({}));
  return {
    operationId: [method.toLowerCase(), ...(path.replace("/v1", "").match(/\w+/g) ?? [])].join("_"),
    summary,
    description: `Needs the scope \`${scope}\`${endUsers ? ", or for an end user's own sessions, `chat`" : ""}.`,
    parameters,
    requestBody: body && { required: !body.safeParse({}).success, content: schemas.asJson(body) },
    responses: {
      [status ?? 200]: { description: status === 202 ? "It is on disk." : "Done.", content },
      ...(route.mayBeEmpty && { 204: { description: "There is nothing to give." } }),
      default: { $ref: "#/components/responses/Refusal" },
    },
  };
}
