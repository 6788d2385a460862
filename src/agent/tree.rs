//! Reading a parsed configuration, in which any value may have the wrong type.

use serde_json::Value;

/// The items of a list. Any other value has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The strings in a list.
pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

/// The names and values in a table. Any other value has none.
pub fn entries(table: &Value) -> impl Iterator<Item = (&str, &Value)> {
    table.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// The strings in a table, with their names.
pub fn string_table(table: &Value) -> impl Iterator<Item = (&str, &str)> {
    entries(table).filter_map(|(name, value)| Some((name, value.as_str()?)))
}
