//! Statements on the D1 binding: `WEIR_DB`, for a Worker whose `DB` is its own, or else `DB`.
//!
//! `worker::D1Result` would give the largest total, 2^53, as a float, so rows cross as JSON.

use js_sys::{Array, JSON, Reflect};
use wasm_bindgen::{JsCast, JsValue};
use worker::worker_sys::D1Database;

use super::executor::settled;
use super::js;
use weir_platform::json;
use weir_platform::sql::{Rows, SqlError, Statement};

pub async fn batch(env: JsValue, statements: Vec<Statement>) -> Result<Vec<Rows>, SqlError> {
    run(&env, statements).await.map_err(|error| SqlError(js::error_text(&error)))
}

async fn run(env: &JsValue, statements: Vec<Statement>) -> Result<Vec<Rows>, JsValue> {
    let own = field(env, "WEIR_DB")?;
    let database: D1Database =
        if own.is_undefined() { field(env, "DB")? } else { own }.unchecked_into();
    if database.is_undefined() {
        return Err("the DB binding is missing".into());
    }
    let prepared = Array::new();
    for Statement { sql, params } in statements {
        let params = JSON::parse(&json::to_string(&params))?;
        prepared.push(database.prepare(sql)?.bind(params.unchecked_into())?.as_ref());
    }
    let results: Array = settled(database.batch(prepared)?).await?.unchecked_into();
    results.iter().map(|result| to_rows(&result)).collect()
}

fn to_rows(result: &JsValue) -> Result<Rows, JsValue> {
    let meta = field(result, "meta")?;
    let count = |name| field(&meta, name).map(|count| count.as_f64().unwrap_or_default() as u64);
    Ok(Rows {
        json: js::to_json(&field(result, "results")?),
        changes: count("changes")?,
        rows_written: count("rows_written")?,
        rows_read: count("rows_read")?,
    })
}

fn field(object: &JsValue, name: &str) -> Result<JsValue, JsValue> {
    js::with_constant(name, |name| Reflect::get(object, name))
}
