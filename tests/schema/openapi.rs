//! Puts the endpoints and their types together.

use serde_json::{Map, Value, json};
use weir::api::openapi::Types;
use weir::problem::Problem;

use crate::{for_each_object, tidy};

fn into_schemas(mut types: Types) -> Map<String, Value> {
    let mut schemas = types.given.take_definitions(false);
    for schema in schemas.values_mut() {
        // Replies may gain fields.
        schema
            .as_object_mut()
            .unwrap()
            .retain(|name, value| name != "additionalProperties" || *value != false);
        for_each_object(schema, &|schema| drop(schema.remove("minimum")));
    }
    schemas.extend(types.taken.take_definitions(false));
    schemas
}

/// Some generators cannot read `true`, which means any value, as a schema.
fn spell_out_any(schema: &mut Map<String, Value>) {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(Map::values_mut).filter(|one| **one == true) {
        *property = json!({});
    }
}

pub fn document() -> Value {
    let (mut types, mut paths) = (Types::default(), json!({}));
    for endpoint in weir::api::endpoints() {
        paths[endpoint.path][endpoint.method.to_lowercase()] = endpoint.to_openapi(&mut types);
    }
    let problem = types.given.subschema_for::<Problem>();
    let problem = json!({ "application/problem+json": { "schema": problem } });
    let bearer = |which| json!({ "type": "http", "scheme": "bearer", "description": which });
    let mut document = json!({
        "openapi": "3.1.0",
        "info": { "title": "Weir", "version": env!("CARGO_PKG_VERSION") },
        "servers": [{ "url": "/_weir/v1" }],
        "security": [{ "api": [] }],
        "paths": paths,
        "components": {
            "responses": { "Problem": { "description": "What is wrong", "content": problem } },
            "schemas": into_schemas(types),
            "securitySchemes": {
                "api": bearer("WEIR_API_KEY or WEIR_ADMIN_KEY"),
                "admin": bearer("WEIR_ADMIN_KEY"),
            },
        },
    });
    for_each_object(&mut document, &tidy);
    for_each_object(&mut document, &spell_out_any);
    document
}

/// JSON without spaces, but with a line for each call and schema, so that a diff can be read.
pub fn to_lines(value: &Value, depth: usize) -> String {
    let Some(members) = value.as_object().filter(|_| depth < 3) else { return value.to_string() };
    let line = |(name, member): (&String, _)| format!("\n{name:?}:{}", to_lines(member, depth + 1));
    let lines: Vec<_> = members.iter().map(line).collect();
    format!("{{{}}}{}", lines.join(","), if depth == 0 { "\n" } else { "" })
}
