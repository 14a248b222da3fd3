//! SQLite with Weir's migrations, held to D1's rules.

use rusqlite::types::{Value as SqlValue, ValueRef};
use rusqlite::{Connection, params_from_iter};
use serde_json::{Map, Value};
use weir_platform::sql::{Rows, SqlError, Statement};

pub fn migrated() -> Connection {
    let database = Connection::open_in_memory().unwrap();
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations")).unwrap();
    let mut files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    for file in files {
        database.execute_batch(&std::fs::read_to_string(file).unwrap()).unwrap();
    }
    database
}

pub fn batch(database: &Connection, statements: &[Statement]) -> Result<Vec<Rows>, SqlError> {
    let run_all = || {
        let transaction = database.unchecked_transaction()?;
        let each = |statement: &Statement| run(&transaction, statement.sql, &statement.params);
        let results = statements.iter().map(each).collect::<rusqlite::Result<_>>()?;
        transaction.commit().map(|()| results)
    };
    run_all().map_err(|error| SqlError(error.to_string()))
}

pub fn run(database: &Connection, sql: &str, params: &[Value]) -> rusqlite::Result<Rows> {
    assert!(params.len() <= 100, "D1 takes 100 parameters");
    let changes_before = database.total_changes();
    let mut statement = database.prepare(sql)?;
    let names: Vec<String> = statement.column_names().map(String::from).collect();
    let rows = statement.query_map(params_from_iter(params.iter().map(bind)), |row| {
        let cell = |(at, name): (usize, &String)| (name.clone(), read(row.get_ref_unwrap(at)));
        Ok(names.iter().enumerate().map(cell).collect::<Map<_, _>>())
    })?;
    let json = serde_json::to_string(&rows.collect::<rusqlite::Result<Vec<_>>>()?).unwrap();
    let changes = database.total_changes() - changes_before;
    Ok(Rows { json, changes, rows_written: changes, rows_read: 0 })
}

fn bind(param: &Value) -> SqlValue {
    match param {
        Value::Null => SqlValue::Null,
        Value::Number(number) => SqlValue::Real(number.as_f64().unwrap()),
        Value::String(text) => {
            assert!(text.len() <= 2_000_000, "D1 takes strings of 2 MB");
            SqlValue::Text(text.clone())
        }
        other => panic!("D1 cannot bind {other}"),
    }
}

/// Every number passes through a JavaScript double.
fn read(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => (number as f64 as i64).into(),
        ValueRef::Real(number) if number.fract() == 0.0 => (number as i64).into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => bytes.into(),
    }
}
