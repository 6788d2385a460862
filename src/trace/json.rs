//! Lenient, lazy access to a record's JSON, on serde_json's `RawValue`.
//!
//! A field that is absent, null or of another type reads as empty, and the first of a repeated key counts, so a version
//! that changes one field does not cost the whole event. A derived struct would refuse such a record. Strings are
//! decoded only on demand, since most of a trace is tool output that no rule reads.

use std::{borrow::Cow, fmt, str::FromStr};

use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The fields of an object, with their values not yet parsed.
#[derive(Default)]
pub struct JsonObject<'a>(Vec<(&'a str, Json<'a>)>);

impl<'a> JsonObject<'a> {
    /// Returns `None` unless `text` begins with a whole object.
    pub fn parse(text: &'a str) -> Option<Self> {
        // Most values are no objects, and serde_json would word an error for each.
        if !text.starts_with('{') {
            return None;
        }
        Self::deserialize(&mut serde_json::Deserializer::from_str(text)).ok()
    }

    /// Like [`parse`](Self::parse), but takes out the object under `body_key` in the same pass, and returns it second.
    pub fn parse_with_body(text: &'a str, body_key: &str) -> Option<(Self, Self)> {
        let both = serde_json::Deserializer::from_str(text).deserialize_map(ObjectVisitor { body_key: Some(body_key) });
        // The value under that key may be no object.
        both.ok().or_else(|| Some((Self::parse(text)?, Self::default())))
    }

    pub fn get(&self, key: &str) -> Json<'a> {
        self.0.iter().find(|(name, _)| *name == key).map_or(Json(""), |(_, value)| *value)
    }

    /// Returns a slice of the text on the line of its first field.
    pub fn start(&self) -> &'a str {
        self.0.first().map_or("", |(key, _)| key)
    }

    pub fn values(self) -> impl Iterator<Item = Json<'a>> {
        self.0.into_iter().map(|(_, value)| value)
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        self.0.into_iter()
    }
}

impl<'a> Deserialize<'a> for JsonObject<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(deserializer.deserialize_map(ObjectVisitor { body_key: None })?.0)
    }
}

struct ObjectVisitor<'k> {
    body_key: Option<&'k str>,
}

impl<'a> Visitor<'a> for ObjectVisitor<'_> {
    type Value = (JsonObject<'a>, JsonObject<'a>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::with_capacity(8);
        let mut body = JsonObject::default();
        while let Some(key) = map.next_key()?.map(Json::word) {
            match self.body_key.take_if(|body_key| *body_key == key) {
                Some(_) => body = map.next_value()?,
                None => fields.push((key, map.next_value()?)),
            }
        }
        Ok((JsonObject(fields), body))
    }
}

/// The text of a value of any type, which is empty for `null`.
#[derive(Clone, Copy, Default)]
pub struct Json<'a>(&'a str);

impl<'a> Deserialize<'a> for Json<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        Ok(Self(if text == "null" { "" } else { text }))
    }
}

impl<'a> Json<'a> {
    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn is_some(self) -> bool {
        !self.0.is_empty()
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_some() { self } else { other }
    }

    pub fn is_true(self) -> bool {
        self.0 == "true"
    }

    pub fn number<T: FromStr>(self) -> Option<T> {
        self.0.trim_matches('"').parse().ok()
    }

    /// Returns a number of things, or zero.
    pub fn count(self) -> u64 {
        self.number::<f64>().unwrap_or_default() as u64
    }

    pub fn time(self) -> Option<Timestamp> {
        if self.is_some() { self.word().parse().ok() } else { None }
    }

    /// Returns a string with its escapes left in, which is right for names and ids.
    pub fn word(self) -> &'a str {
        if self.starts_with(b'"') { &self.0[1..self.0.len() - 1] } else { "" }
    }

    pub fn object(self) -> JsonObject<'a> {
        JsonObject::parse(self.0).unwrap_or_default()
    }

    /// Parses the object each time. To read several fields, call [`object`](Self::object) once.
    pub fn get(self, key: &str) -> Self {
        self.object().get(key)
    }

    pub fn items(self) -> Vec<Self> {
        if self.starts_with(b'[') { serde_json::from_str(self.0).unwrap_or_default() } else { Vec::new() }
    }

    /// Returns the items of a list as objects, in one pass if all of them are.
    pub fn objects(self) -> Vec<JsonObject<'a>> {
        if !self.starts_with(b'[') {
            return Vec::new();
        }
        serde_json::from_str(self.0).unwrap_or_else(|_| self.items().into_iter().map(Self::object).collect())
    }

    fn starts_with(self, byte: u8) -> bool {
        self.0.as_bytes().first() == Some(&byte)
    }

    /// Returns the text of a string, of an error or content block, or of a list of these, with its escapes left in.
    pub fn escaped(self) -> Cow<'a, str> {
        let of = |block: Self| {
            let fields = block.object();
            let inner = fields.get("text").or(fields.get("message")).or(block);
            if inner.starts_with(b'"') { inner.word() } else { inner.0 }
        };
        if !self.starts_with(b'[') {
            return of(self).into();
        }
        self.items().into_iter().map(|item| of(item).into()).reduce(|all, next| all + "\\n" + next).unwrap_or_default()
    }

    pub fn text(self) -> Cow<'a, str> {
        match self.escaped() {
            Cow::Borrowed(escaped) => Escaped(escaped).text(),
            Cow::Owned(escaped) => Escaped(&escaped).text().into_owned().into(),
        }
    }
}

/// The inside of a JSON string.
#[derive(Clone, Copy, Default)]
pub struct Escaped<'a>(pub &'a str);

impl<'a> Escaped<'a> {
    pub fn text(self) -> Cow<'a, str> {
        if !self.0.contains('\\') {
            return self.0.into();
        }
        // It is read as bytes, because JavaScript writes half a surrogate pair when it shortens a string.
        let quoted = ["\"", self.0, "\""].concat();
        let mut parser = serde_json::Deserializer::from_str(&quoted);
        match parser.deserialize_bytes(LossyString) {
            Ok(text) if parser.end().is_ok() => text.into(),
            _ => self.0.into(),
        }
    }

    /// Decodes the start of the text, from at most `limit` bytes.
    pub fn head(self, limit: usize) -> Cow<'a, str> {
        let mut head = &self.0[..self.0.floor_char_boundary(limit)];
        if head.len() < self.0.len()
            && let Some(escape) = head.rfind('\\').filter(|at| at + r"\u0000".len() > head.len())
        {
            head = head[..escape].trim_end_matches('\\');
        }
        Self(head).text()
    }

    /// Decodes the text, without its middle if it is long: a program says why it failed at the start or at the end.
    pub fn ends(self) -> Cow<'a, str> {
        const END: usize = 16 << 10;
        if self.0.len() <= 2 * END {
            return self.text();
        }
        let last = &self.0[self.0.ceil_char_boundary(self.0.len() - END)..];
        // Whatever comes before it, `\n` ends an escape. The rest of a broken line could be half a secret.
        let tail = last.split_once(r"\n").map_or("", |(_, tail)| tail);
        format!("{}\n{}", self.head(END), Self(tail).text()).into()
    }
}

struct LossyString;

impl Visitor<'_> for LossyString {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(lossy(bytes).into_owned())
    }
}

/// Like `String::from_utf8_lossy`, which is several times slower on text that turns out to be valid.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn text_comes_out_of_any_shape() {
        for (json, text) in [
            (r#""cut \ud83d""#, "cut \u{fffd}\u{fffd}\u{fffd}"),
            (r#"[{"type":"text","text":"a"},"b"]"#, "a\nb"),
            (r#"{"message":"m","code":1}"#, "m"),
            ("null", ""),
        ] {
            assert_eq!(JsonObject::parse(&format!(r#"{{"a":{json}}}"#)).unwrap().get("a").text(), text);
        }
    }

    #[test]
    fn an_odd_field_costs_only_itself() {
        let deep = "[".repeat(9999) + &"]".repeat(9999);
        for (odd, id) in [
            (r#""body":{"id":"first","id":"second"},"body":{"id":"third"}"#, "first"),
            (r#""body":"\ud83d","\ud83d":1e999"#, ""),
            (&format!(r#""body":{{"id":7,"deep":{deep}}}"#), ""),
        ] {
            let line = format!(r#"{{{odd},"type":"first","type":"second"}} and words"#);
            let (record, body) = JsonObject::parse_with_body(&line, "body").unwrap();
            assert_eq!((record.get("type").word(), body.get("id").word()), ("first", id));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_string_is_decoded_whole_or_in_part(text in "[a\"\\\\{}\\[\\],: \n\x01é😀]{0,40}", cut in 0..300_usize) {
            let record = serde_json::json!({"a": [text]});
            for line in [format!("{record}"), format!("{record:#}")] {
                let string = JsonObject::parse(&line).unwrap().get("a").items()[0];
                prop_assert_eq!(string.text(), text.as_str());
                prop_assert!((0..40).all(|limit| text.starts_with(&*Escaped(string.word()).head(limit))));
                prop_assert!(JsonObject::parse(&line[..line.floor_char_boundary(cut % line.len())]).is_none());
            }
        }
    }
}
