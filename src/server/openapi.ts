import { z } from "zod";
import { jsonSchemaOf } from "../tools/schema.ts";
import { type Route, route } from "./route.ts";

const Refusal = z.object({ error: z.object({ code: z.string(), message: z.string() }) });

const asJson = (schema: z.ZodType) => ({ "application/json": { schema: jsonSchemaOf(schema, "a route") } });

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
    paths[path] = { ...paths[path], [one.method.toLowerCase()]: operationOf(one) };
  }
  return {
    openapi: "3.1.0",
    info: { title: "Perdure", version: "1" },
    security: [{ token: [] }],
    components: {
      securitySchemes: { token: { type: "http", scheme: "bearer" } },
      responses: {
        Refusal: { description: "A stable code, with the cause and the remedy.", content: asJson(Refusal) },
      },
    },
    paths,
  };
}

function operationOf({ method, path, summary, scope, body, query, headers = {}, answers, status }: Route) {
  const text = { type: "string" };
  const { properties = {}, required = [] } = jsonSchemaOf(query, path) as { properties?: object; required?: string[] };
  const parameters = [
    ...[...path.matchAll(/:(\w+)/g)].map(([, name]) => ({ in: "path", name, required: true, schema: text })),
    ...Object.entries(properties).map(([name, schema]) => ({
      in: "query",
      name,
      required: required.includes(name),
      schema,
    })),
    ...Object.entries(headers).map(([name, description]) => ({ in: "header", name, description, schema: text })),
  ];
  const content = typeof answers === "string" ? { [answers]: {} } : asJson(answers ?? z.looseObject({}));
  return {
    operationId: [method.toLowerCase(), ...(path.replace("/v1", "").match(/\w+/g) ?? [])].join("_"),
    summary,
    description: `Needs the scope \`${scope}\`.`,
    parameters,
    requestBody: body && { content: asJson(body) },
    responses: {
      [status ?? 200]: { description: status === 202 ? "It is on disk." : "Done.", content },
      default: { $ref: "#/components/responses/Refusal" },
    },
  };
}
