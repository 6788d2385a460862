//! A value that fits a JSON Schema, for the arguments of a tool that we know nothing else about.

use serde_json::{Value, json};

/// Schemas may refer to themselves, so the number of values is bounded.
const MAX_VALUES: usize = 200;

pub fn of(schema: &Value) -> Value {
    fit(schema, schema, &mut { MAX_VALUES })
}

fn fit(schema: &Value, root: &Value, left: &mut usize) -> Value {
    let Some(rest) = left.checked_sub(1) else { return Value::Null };
    *left = rest;
    let find = |places: &[&str]| places.iter().find_map(|place| schema.pointer(place)).filter(|found| !found.is_null());
    let referred = schema["$ref"].as_str().and_then(|place| root.pointer(place.strip_prefix('#')?));
    if let Some(given) = find(&["/const", "/enum/0", "/default", "/examples/0"]) {
        return given.clone();
    } else if let Some(other) = referred.or(find(&["/anyOf/0", "/oneOf/0", "/allOf/0"]))
        && schema.get("properties").is_none()
    {
        return fit(other, root, left);
    }
    let least = |key: &str| schema[key].as_u64().unwrap_or(0).min(MAX_VALUES as u64) as usize;
    // Google's API writes types in capitals.
    match find(&["/type/0", "/type"]).and_then(Value::as_str).map(str::to_lowercase).as_deref() {
        Some("string") => match schema["format"].as_str() {
            Some("uri" | "url") => json!("http://127.0.0.1/"),
            Some("date-time") => json!("2000-01-01T00:00:00Z"),
            _ => json!("x".repeat(least("minLength").max(1))),
        },
        Some("integer" | "number") => find(&["/minimum", "/maximum"]).cloned().unwrap_or(json!(1)),
        Some("boolean") => json!(true),
        Some("array") => (0..least("minItems")).map(|_| fit(&schema["items"], root, left)).collect(),
        Some("null") => Value::Null,
        _ => {
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            Value::Object(required.map(|name| (name.into(), fit(&schema["properties"][name], root, left))).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_what_is_required() {
        let schema = json!({"required": ["a", "b", "c"], "$defs": {"n": {"type": ["integer", "null"], "minimum": 3}}, "properties": {
            "a": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/n"}},
            "b": {"enum": ["fast", "slow"]}, "c": {"anyOf": [{"type": "STRING"}]}, "optional": {"type": "string"},
        }});
        assert_eq!(of(&schema), json!({"a": [3], "b": "fast", "c": "x"}));
    }

    #[test]
    fn a_schema_that_needs_itself_ends() {
        let itself = json!({"$ref": "#"});
        assert!(of(&json!({"required": ["a", "b"], "properties": {"a": itself, "b": itself}})).is_object());
    }
}
