//! JSON, strict or with comments.

use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions, ParseResult, tokens::Token};
use serde::Serialize;
use serde_json::{Value, ser::PrettyFormatter};

use super::{
    KeyEdit, dotted,
    lines::{self, splice},
    list::List,
    nest,
    outline::{Item, Outline},
};
use crate::{Error, Result, bail, text::json::without_lone_surrogates};

/// What a file may hold beyond strict JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Strict,
    Comments,
    CommentsAndTrailingCommas,
}

fn options(syntax: Syntax) -> ParseOptions {
    ParseOptions {
        allow_comments: syntax != Syntax::Strict,
        allow_trailing_commas: syntax == Syntax::CommentsAndTrailingCommas,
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

/// `text` has been through [`without_lone_surrogates`].
fn tree<'a>(text: &'a str, syntax: Syntax, collect: &CollectOptions) -> Result<ParseResult<'a>> {
    match jsonc_parser::parse_to_ast(text, collect, &options(syntax)) {
        Ok(parsed) if parsed.value.as_ref().is_none_or(|root| root.as_object().is_some()) => Ok(parsed),
        Ok(_) => bail!("line 1: the file must hold one JSON object"),
        Err(error) => {
            Err(Error::new(format!("line {}: {}", error.line_display(), error.kind().to_string().to_lowercase())))
        }
    }
}

pub fn parse(text: &str, syntax: Syntax) -> Result<Value> {
    let root = |parsed: ParseResult| parsed.value.map_or_else(|| Value::Object(Default::default()), Value::from);
    tree(&without_lone_surrogates(text), syntax, &CollectOptions::default()).map(root)
}

/// `None` for a file with no value in it.
pub fn outline(text: &str, syntax: Syntax) -> Result<Option<Outline>> {
    let text = without_lone_surrogates(text);
    if let Ok(outline) = Outline::of(text.to_string())
        && outline.is_object(outline.root())
    {
        return Ok(Some(outline));
    }
    // It is faulty, or it has comments or trailing commas. With spaces in their place, it is strict JSON.
    let collect = CollectOptions { comments: CommentCollectionStrategy::Off, tokens: syntax != Syntax::Strict };
    let parsed = tree(&text, syntax, &collect)?;
    if parsed.value.is_none() {
        return Ok(None);
    }
    let strict = match parsed.tokens {
        Some(tokens) => {
            let mut strict = String::with_capacity(text.len());
            for (index, token) in tokens.iter().enumerate() {
                let is_last = |next: &Token| matches!(next, Token::CloseBrace | Token::CloseBracket);
                if token.token != Token::Comma || !is_last(&tokens[index + 1].token) {
                    let gap = text[strict.len()..token.range.start].bytes();
                    strict.extend(gap.map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
                    strict.push_str(&text[token.range.start..token.range.end]);
                }
            }
            strict
        }
        None => text.to_string(),
    };
    Outline::of(strict).map(Some).map_err(|error| Error::new(format!("line {}: it is not valid JSON", error.line())))
}

pub fn offset_of(text: &str, syntax: Syntax, key: &[String]) -> Option<usize> {
    Some(outline(text, syntax).ok()??.trail(key).last()?.span.start)
}

fn list<'a>(text: &'a str, outline: &Outline, container: &Item) -> List<'a> {
    List {
        text,
        span: container.span.clone(),
        ends: outline.items(container).iter().map(|item| item.span.end).collect(),
    }
}

pub fn edit(text: &str, syntax: Syntax, key: &[String], operation: KeyEdit) -> Result<String> {
    // The outline only says where things are. The edit is made to the original text, which so keeps every escape.
    let Some(outline) = &outline(text, syntax)? else {
        return edit(&lines::append(text, "{}"), syntax, key, operation);
    };
    let trail = outline.trail(key);
    let Some(&found) = trail.get(key.len()) else {
        return match operation {
            KeyEdit::Set(value) => insert(text, outline, key, value.clone()),
            KeyEdit::AppendItem(item) => insert(text, outline, key, [item].into()),
            KeyEdit::Remove | KeyEdit::RemoveItem(_) => Ok(text.into()),
        };
    };
    let remove = |container, index: Option<usize>| {
        index.map_or_else(|| text.into(), |index| list(text, outline, container).remove(index))
    };
    Ok(match operation {
        KeyEdit::Set(value) => splice(text, found.span.clone(), &value.to_string()),
        KeyEdit::Remove => {
            let parent = trail[key.len() - 1];
            remove(parent, outline.position(parent, &key[key.len() - 1]))
        }
        _ if !outline.is_array(found) => bail!("{} is not a list", dotted(key)),
        KeyEdit::AppendItem(item) => list(text, outline, found).append(&Value::from(item).to_string()),
        KeyEdit::RemoveItem(item) => {
            let is_item = |held| outline.value(held).is_some_and(|held| held == item);
            remove(found, outline.items(found).iter().position(is_item))
        }
    })
}

fn insert(text: &str, outline: &Outline, key: &[String], value: Value) -> Result<String> {
    let trail = outline.trail(key);
    let depth = trail.len() - 1;
    if !outline.is_object(trail[depth]) {
        bail!("{} is not an object", dotted(&key[..depth]));
    }
    let (root, object) = (list(text, outline, trail[0]), list(text, outline, trail[depth]));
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
        assert_eq!(parse(text, Syntax::Strict).unwrap()["list"][0], "\u{fffd}!");
        assert_eq!(offset_of(text, Syntax::Strict, &["last".into()]), text.rfind('1'));
        for (key, operation) in [
            ("last", KeyEdit::Set(&Value::Null)),
            ("new", KeyEdit::Set(&Value::Null)),
            ("last", KeyEdit::Remove),
            ("list", KeyEdit::AppendItem("c")),
            ("list", KeyEdit::RemoveItem("b")),
        ] {
            let edited = edit(text, Syntax::Strict, &[key.into()], operation).unwrap();
            assert_ne!(parse(&edited, Syntax::Strict).unwrap(), parse(text, Syntax::Strict).unwrap());
            assert!(edited.starts_with(r#"{"cut \ude00": "\ud83d", "list": ["\uD83D!""#), "{edited}");
        }
    }
}
