// Writes npm/client/openapi.ts: each call's input and reply as TypeScript types, from docs/openapi.json.
import { readFileSync, writeFileSync } from "node:fs";
import { compile, type JSONSchema } from "json-schema-to-typescript";

interface Parameter {
  in: string;
  name: string;
  description?: string;
  required?: boolean;
  schema?: JSONSchema;
}

interface Message {
  description?: string;
  content?: Record<string, { schema?: JSONSchema }>;
}

interface Operation {
  operationId: string;
  summary?: string;
  parameters?: Parameter[];
  requestBody?: Message;
  responses: Record<string, Message>;
}

const root = new URL("../../", import.meta.url);
const { paths, components } = JSON.parse(readFileSync(new URL("docs/openapi.json", root), "utf8"));

function object(properties: Record<string, JSONSchema>, required = Object.keys(properties)): JSONSchema {
  return { type: "object", properties, required };
}

function jsonSchema(message?: Message): JSONSchema | undefined {
  return message?.content?.["application/json"]?.schema;
}

function querySchema({ parameters = [] }: Operation): JSONSchema {
  const query = parameters.filter((parameter) => parameter.in === "query");
  const schemaOf = (parameter: Parameter & Message) => ({
    description: parameter.description,
    ...(parameter.schema ?? jsonSchema(parameter)),
  });
  return object(
    Object.fromEntries(query.map((parameter) => [parameter.name, schemaOf(parameter)])),
    query.filter(({ required }) => required).map(({ name }) => name),
  );
}

function operationSchema(path: string, operation: Operation): JSONSchema {
  const input = jsonSchema(operation.requestBody) ?? querySchema(operation);
  const reply = jsonSchema(operation.responses[200]) ?? { tsType: "unknown" };
  const section = /^\/(\w+)\/\{name\}/.exec(path)?.[1];
  // A call that takes one item or an array lists the single form first, in its input and in its reply.
  const [oneInput, manyInput] = input.anyOf ?? [];
  const [oneReply = reply, manyReply = reply] = reply.anyOf ?? [];
  const forms: Record<string, JSONSchema> =
    oneInput && manyInput?.type === "array"
      ? { input: oneInput, reply: oneReply, manyInput, manyReply }
      : { input, reply };
  return { description: operation.summary, ...object({ ...(section && { section: { const: section } }), ...forms }) };
}

const operations = Object.entries<Record<string, Operation>>(paths).flatMap(([path, item]) =>
  Object.values(item)
    .filter(({ operationId }) => operationId)
    .map((operation) => [operation.operationId, operationSchema(path, operation)]),
);
// The generator takes a schema with no type for an object, though it stands for any JSON value.
const schema = JSON.parse(JSON.stringify({ ...object(Object.fromEntries(operations)), components }), (key, value) =>
  ["payload", "value", "result"].includes(key) && !(value.type ?? value.$ref ?? value.anyOf)
    ? { description: value.description, tsType: "unknown" }
    : value,
);
const types = await compile(schema, "Operations", {
  bannerComment: "// Generated from docs/openapi.json by scripts/lib/client-types.ts.",
  additionalProperties: false,
  ignoreMinAndMaxItems: true,
});
writeFileSync(new URL("npm/client/openapi.ts", root), types);
