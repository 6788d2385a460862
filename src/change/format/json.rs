//! JSON, strict or with comments.

use jsonc_parser::{CollectOptions, ParseOptions, ast, common::Ranged};
use serde::Serialize;
use serde_json::{Value, ser::PrettyFormatter};

use super::{
    Format, Operation, dotted,
    lines::{self, splice},
    list::List,
    nest,
};
use crate::{Error, Result, bail, text::json::without_lone_surrogates};

fn options(format: Format) -> ParseOptions {
    ParseOptions {
        allow_comments: format != Format::Json,
        allow_trailing_commas: format == Format::Jsonc,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    }
}

/// `None` for a file with no value in it. `text` has been through [`without_lone_surrogates`].
fn tree(text: &str, format: Format) -> Result<Option<ast::Value<'_>>> {
    match jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options(format)) {
        Ok(parsed) if parsed.value.as_ref().is_none_or(|root| root.as_object().is_some()) => Ok(parsed.value),
        Ok(_) => bail!("line 1: the file must hold one JSON object"),
        Err(error) => {
            Err(Error::new(format!("line {}: {}", error.line_display(), error.kind().to_string().to_lowercase())))
        }
    }
}

pub fn parse(text: &str, format: Format) -> Result<Value> {
    Ok(tree(&without_lone_surrogates(text), format)?.map_or_else(|| Value::Object(Default::default()), Value::from))
}

/// Of two properties with one name, JavaScript keeps the last.
fn position(object: &ast::Object, name: &str) -> Option<usize> {
    object.properties.iter().rposition(|property| property.name.as_str() == name)
}

/// The root, then the value at each of `key`'s names for as long as there is one.
fn trail<'a>(root: &'a ast::Value<'a>, key: &[String]) -> Vec<&'a ast::Value<'a>> {
    let mut names = key.iter();
    std::iter::successors(Some(root), |value| {
        let object = value.as_object()?;
        Some(&object.properties[position(object, names.next()?)?].value)
    })
    .collect()
}

pub fn offset_of(text: &str, format: Format, key: &[String]) -> Option<usize> {
    Some(trail(&tree(&without_lone_surrogates(text), format).ok()??, key).last()?.start())
}

fn list<'a>(text: &'a str, container: &ast::Value) -> List<'a> {
    let ends = match container {
        ast::Value::Object(object) => object.properties.iter().map(|property| property.value.end()).collect(),
        ast::Value::Array(array) => array.elements.iter().map(Ranged::end).collect(),
        _ => Vec::new(),
    };
    List { text, span: container.start()..container.end(), ends }
}

pub fn edit(text: &str, format: Format, key: &[String], operation: Operation) -> Result<String> {
    // The tree only says where things are. The edit is made to the original text, which so keeps every escape.
    let readable = without_lone_surrogates(text);
    let Some(root) = tree(&readable, format)? else { return edit(&lines::append(text, "{}"), format, key, operation) };
    let trail = trail(&root, key);
    let Some(&found) = trail.get(key.len()) else {
        return match operation {
            Operation::Set(value) => insert(text, &trail, key, value.clone()),
            Operation::Append(item) => insert(text, &trail, key, [item].into()),
            Operation::Remove | Operation::Withdraw(_) => Ok(text.into()),
        };
    };
    let remove =
        |container, index: Option<usize>| index.map_or(text.into(), |index| list(text, container).remove(index));
    Ok(match (operation, found.as_array()) {
        (Operation::Set(value), _) => splice(text, found.start()..found.end(), &value.to_string()),
        (Operation::Remove, _) => {
            let parent = trail[key.len() - 1];
            remove(parent, parent.as_object().and_then(|object| position(object, &key[key.len() - 1])))
        }
        (Operation::Append(item), Some(_)) => list(text, found).append(&Value::from(item).to_string()),
        (Operation::Withdraw(item), Some(array)) => remove(
            found,
            array.elements.iter().position(|held| held.as_string_lit().is_some_and(|held| held.value == item)),
        ),
        (_, None) => bail!("{} is not a list", dotted(key)),
    })
}

fn insert(text: &str, trail: &[&ast::Value], key: &[String], value: Value) -> Result<String> {
    let depth = trail.len() - 1;
    if trail[depth].as_object().is_none() {
        bail!("{} is not an object", dotted(&key[..depth]));
    }
    let (root, object) = (list(text, trail[0]), list(text, trail[depth]));
    let spread = |value: &Value, indentation: &str| {
        let formatter = PrettyFormatter::with_indent(root.indentation().unwrap_or("  ").as_bytes());
        let mut writer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
        value.serialize(&mut writer).expect("writing to memory cannot fail");
        String::from_utf8_lossy(&writer.into_inner()).replace('\n', &[lines::newline(text), indentation].concat())
    };
    if &text[object.span.clone()] == "{}" && (depth == 0 || root.indentation().is_some()) {
        return Ok(splice(
            text,
            object.span.clone(),
            &spread(&nest(&key[depth..], value), lines::indentation(text, object.span.start)),
        ));
    }
    let value = nest(&key[depth + 1..], value);
    let value = object.indentation().map_or(value.to_string(), |indentation| spread(&value, indentation));
    Ok(object.append(&format!("{}: {value}", Value::from(key[depth].as_str()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_read_and_outlasts_every_edit() {
        let text = r#"{"cut \ude00": "\ud83d", "list": ["\uD83D!", "b"], "last": 1}"#;
        assert_eq!(parse(text, Format::Json).unwrap()["list"][0], "\u{fffd}!");
        assert_eq!(offset_of(text, Format::Json, &["last".into()]), text.rfind('1'));
        for (key, operation) in [
            ("last", Operation::Set(&Value::Null)),
            ("new", Operation::Set(&Value::Null)),
            ("last", Operation::Remove),
            ("list", Operation::Append("c")),
            ("list", Operation::Withdraw("b")),
        ] {
            let edited = edit(text, Format::Json, &[key.into()], operation).unwrap();
            assert_ne!(parse(&edited, Format::Json).unwrap(), parse(text, Format::Json).unwrap());
            assert!(edited.starts_with(r#"{"cut \ude00": "\ud83d", "list": ["\uD83D!""#), "{edited}");
        }
    }
}
