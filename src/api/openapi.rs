//! Describes an endpoint in OpenAPI 3.1. `tests/schema` puts the document together.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Access, Endpoint};

/// Collects the schemas of the types that calls take and give.
pub struct Types {
    pub taken: SchemaGenerator,
    pub given: SchemaGenerator,
}

impl Default for Types {
    fn default() -> Self {
        let mut settings = SchemaSettings::draft2020_12();
        settings.definitions_path = "#/components/schemas/".into();
        Self { given: settings.clone().for_serialize().into(), taken: settings.into() }
    }
}

pub struct Operation<'a> {
    types: &'a mut Types,
    json: Value,
}

impl Endpoint {
    pub fn to_openapi(&self, types: &mut Types) -> Value {
        let name = json!({ "name": "name", "in": "path", "required": true, "description": "As in weir.toml", "schema": { "type": "string" } });
        let in_path = self.path.contains("{name}").then_some(name);
        let json = json!({
            "operationId": self.id,
            "tags": [self.path.split(['/', '.']).nth(1)],
            "parameters": Vec::from_iter(in_path.into_iter().chain(self.query.iter().map(|param| param.to_openapi()))),
            "responses": { "default": { "$ref": "#/components/responses/Problem" } },
            "security": match self.access {
                Access::Open => json!([]),
                Access::Api => json!([{ "api": [] }]),
                Access::Admin => json!([{ "admin": [] }]),
            },
        });
        (self.describe)(Operation { types, json }).json
    }
}

fn bytes() -> Value {
    json!({ "type": "string", "format": "binary" })
}

impl Operation<'_> {
    /// Sets the value at a path of names, making the objects on the way.
    fn set(mut self, path: &[&str], value: Value) -> Self {
        let mut place = Some(&mut self.json);
        for name in path {
            place = place
                .and_then(|place| Some(place.as_object_mut()?.entry(*name).or_insert(json!({}))));
        }
        if let Some(place) = place {
            *place = value;
        }
        self
    }

    fn body_of(self, media_type: &str, schema: Value, is_required: bool) -> Self {
        self.set(
            &["requestBody"],
            json!({ "required": is_required, "content": { media_type: { "schema": schema } } }),
        )
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        let schema = self.types.taken.subschema_for::<T>();
        self.body_of("application/json", schema.into(), true)
    }

    /// For a body whose fields all have defaults.
    pub fn optional_body<T: JsonSchema>(self) -> Self {
        self.body::<T>().set(&["requestBody", "required"], false.into())
    }

    pub fn one_or_many<T: JsonSchema>(self, max: usize) -> Self {
        let item = self.types.taken.subschema_for::<T>();
        let schema =
            json!({ "anyOf": [item, { "type": "array", "items": item, "maxItems": max }] });
        self.body_of("application/json", schema, true)
    }

    pub fn raw_body(self) -> Self {
        self.body_of("application/octet-stream", bytes(), false)
    }

    pub fn header(mut self, name: &str, meaning: &str) -> Self {
        if let Some(Value::Array(listed)) = self.json.get_mut("parameters") {
            let schema = json!({ "type": "string", "minLength": 1, "maxLength": 512 });
            listed.push(
                json!({ "name": name, "in": "header", "description": meaning, "schema": schema }),
            );
        }
        self
    }

    pub fn idempotent(self) -> Self {
        self.header(
            "Idempotency-Key",
            "For 24 hours, a repeat gets the first reply and changes nothing",
        )
    }

    /// A key is needed only for what the config does not make public.
    pub fn key_unless_public(self) -> Self {
        self.set(&["security"], json!([{ "api": [] }, {}]))
    }

    pub fn empty_reply(self, status: u16, meaning: &str) -> Self {
        self.set(&["responses", &status.to_string(), "description"], meaning.into())
    }

    fn reply_of(self, status: u16, meaning: &str, media_type: &str, schema: Value) -> Self {
        let path = ["responses", &status.to_string(), "content", media_type, "schema"];
        self.empty_reply(status, meaning).set(&path, schema)
    }

    pub fn reply<T: JsonSchema>(self, status: u16, meaning: &str) -> Self {
        let schema = self.types.given.subschema_for::<T>();
        self.reply_of(status, meaning, "application/json", schema.into())
    }

    /// `Many` answers a body that was an array.
    pub fn reply_either<One: JsonSchema, Many: JsonSchema>(
        self,
        status: u16,
        meaning: &str,
    ) -> Self {
        let schemas =
            [self.types.given.subschema_for::<One>(), self.types.given.subschema_for::<Many>()];
        self.reply_of(status, meaning, "application/json", json!({ "anyOf": schemas }))
    }

    pub fn raw_reply(self, meaning: &str, media_type: &str) -> Self {
        let schema =
            if media_type.starts_with("text/") { json!({ "type": "string" }) } else { bytes() };
        self.reply_of(200, meaning, media_type, schema)
    }
}
