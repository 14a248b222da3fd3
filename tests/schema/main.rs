//! Generates the OpenAPI document and the config's JSON Schema from the Rust types.
//! `WEIR_WRITE_SCHEMAS=1 scripts/test native --test schema` rewrites the files.

mod openapi;

use std::fs;

use schemars::generate::SchemaSettings;
use serde_json::Value;
use weir::config::Config;

fn path(file: &str) -> String {
    format!("{}/docs/{file}", env!("CARGO_MANIFEST_DIR"))
}

/// The reference pages, joined.
fn reference() -> String {
    let files = fs::read_dir(path("")).unwrap().map(|entry| entry.unwrap().path());
    let pages = files.filter(|file| file.extension().is_some_and(|extension| extension == "md"));
    pages.map(|page| fs::read_to_string(page).unwrap()).collect()
}

fn assert_current(file: &str, text: &str) {
    if std::env::var_os("WEIR_WRITE_SCHEMAS").is_some() {
        fs::write(path(file), text).unwrap();
    }
    assert!(
        fs::read_to_string(path(file)).unwrap() == text,
        "docs/{file} is stale: run `WEIR_WRITE_SCHEMAS=1 scripts/test native --test schema`"
    );
}

/// Visits each object in `value`, innermost first.
fn for_each_object(value: &mut Value, visit: &impl Fn(&mut serde_json::Map<String, Value>)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_object(item, visit)),
        Value::Object(members) => {
            members.values_mut().for_each(|member| for_each_object(member, visit));
            visit(members);
        }
        _ => {}
    }
}

/// Drops what only Rust cares about: the width of integers, and where comments wrap.
fn tidy(schema: &mut serde_json::Map<String, Value>) {
    if schema.get("format").and_then(Value::as_str).is_some_and(|format| format.contains("int")) {
        schema.remove("format");
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    schema.retain(|name, value| name != "description" || value != "");
}

/// TOML has no null: a setting is given or left out.
fn forbid_null(schema: &mut serde_json::Map<String, Value>) {
    if schema.get("default") == Some(&Value::Null) {
        schema.remove("default");
    }
    if let Some(Value::Array(types)) = schema.get("type")
        && types.contains(&"null".into())
    {
        schema.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(choices)) = schema.get("anyOf").cloned()
        && choices[1]["type"] == "null"
    {
        schema.remove("anyOf");
        schema.extend(choices[0].as_object().unwrap().clone());
    }
}

fn config_schema() -> Value {
    let generator = SchemaSettings::draft07().into_generator();
    let mut schema = generator.into_root_schema_for::<Config>().to_value();
    for_each_object(&mut schema, &tidy);
    for_each_object(&mut schema, &forbid_null);
    // A section's comment is about how Rust holds it.
    for section in schema["properties"].as_object_mut().unwrap().values_mut() {
        if section["type"] == "object" {
            section.as_object_mut().unwrap().remove("description");
        }
    }
    schema["title"] = "weir.toml".into();
    schema
}

#[test]
fn the_openapi_document_is_current() {
    assert_current("openapi.json", &openapi::to_lines(&openapi::document(), 0));
}

#[test]
fn the_config_schema_is_current() {
    assert_current("weir.schema.json", &format!("{:#}\n", config_schema()));
}

#[test]
fn the_api_reference_lists_every_endpoint() {
    let page = reference();
    for endpoint in weir::api::endpoints() {
        let path = format!("`{}`", endpoint.path);
        let is_listed = |row: &str| row.contains(&path) && row.contains(endpoint.method);
        assert!(page.lines().any(is_listed), "the reference lacks {} {path}", endpoint.method);
    }
}

#[test]
fn the_config_reference_lists_every_setting() {
    let (page, schema) = (reference(), config_schema());
    for table in schema["definitions"].as_object().unwrap().values().chain([&schema]) {
        for setting in table["properties"].as_object().into_iter().flat_map(|all| all.keys()) {
            let is_listed =
                page.contains(&format!("`{setting}`")) || page.contains(&format!("[{setting}"));
            assert!(is_listed, "the reference lacks `{setting}`");
        }
    }
}
