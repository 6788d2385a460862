//! A parsed file's values, in any format, and the changes that can be made to them.

use serde_json::Value;

/// One change to a key. A key's parents are made as needed.
#[derive(Clone, Copy)]
pub enum KeyEdit<'a> {
    Set(&'a Value),
    Remove,
    /// Adds to, or takes from, the list of strings at the key.
    AppendItem(&'a str),
    RemoveItem(&'a str),
}

pub fn lookup<'a>(tree: &'a Value, key: &[impl AsRef<str>]) -> Option<&'a Value> {
    key.iter().try_fold(tree, |table, name| table.get(name.as_ref()))
}

/// `value` under each of `key`'s names in turn.
pub fn nest(key: &[impl AsRef<str>], value: Value) -> Value {
    key.iter().rev().fold(value, |inner, name| Value::Object([(name.as_ref().to_owned(), inner)].into_iter().collect()))
}

/// Equality in which `3600` is `3600.0`, since an agent may rewrite one as the other.
pub fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        _ => one == other,
    }
}
