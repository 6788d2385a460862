//! Where the values of a JSON file are. Only those that are asked for are parsed, since a whole tree can take many
//! times the memory of its text.

use std::{collections::HashMap, fmt, ops::Range, sync::OnceLock};

use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

pub struct Outline {
    /// Strict JSON, in which each value is where the file has it.
    text: String,
    root: Item,
}

/// One value.
pub struct Item {
    pub span: Range<usize>,
    children: OnceLock<Children>,
    value: OnceLock<Option<Value>>,
}

#[derive(Default)]
struct Children {
    items: Vec<Item>,
    /// For an object. Of two properties with one name, JavaScript keeps the last.
    positions: HashMap<String, usize>,
}

impl Item {
    fn at(span: Range<usize>) -> Self {
        Self { span, children: OnceLock::new(), value: OnceLock::new() }
    }
}

impl Outline {
    /// An error unless `text` is one object or array of strict JSON.
    pub fn of(text: String) -> serde_json::Result<Self> {
        let root = Item::at(text.len() - text.trim_start().len()..text.trim_end().len());
        let children = Children::of(&text, 0..text.len())?;
        Ok(Self { text, root: Item { children: children.into(), ..root } })
    }

    pub fn root(&self) -> &Item {
        &self.root
    }

    pub fn is_object(&self, item: &Item) -> bool {
        self.text[item.span.start..].starts_with('{')
    }

    pub fn is_array(&self, item: &Item) -> bool {
        self.text[item.span.start..].starts_with('[')
    }

    fn children<'a>(&self, item: &'a Item) -> &'a Children {
        // The text is known to be valid, so this fails only for a scalar, which has no children.
        item.children.get_or_init(|| Children::of(&self.text, item.span.clone()).unwrap_or_default())
    }

    /// The values of an object or an array, in order.
    pub fn items<'a>(&self, container: &'a Item) -> &'a [Item] {
        &self.children(container).items
    }

    pub fn names<'a>(&self, object: &'a Item) -> impl Iterator<Item = &'a str> + use<'a> {
        self.children(object).positions.keys().map(String::as_str)
    }

    pub fn position(&self, object: &Item, name: &str) -> Option<usize> {
        self.children(object).positions.get(name).copied()
    }

    /// The root, then the value at each of `key`'s names for as long as there is one.
    pub fn trail(&self, key: &[impl AsRef<str>]) -> Vec<&Item> {
        let mut names = key.iter();
        std::iter::successors(Some(&self.root), |item| {
            self.items(item).get(self.position(item, names.next()?.as_ref())?)
        })
        .collect()
    }

    pub fn find(&self, key: &[impl AsRef<str>]) -> Option<&Item> {
        self.trail(key).get(key.len()).copied()
    }

    /// `None` if it is nested too deeply to parse.
    pub fn value<'a>(&self, item: &'a Item) -> Option<&'a Value> {
        let parse = || {
            let parsed =
                jsonc_parser::parse_to_ast(&self.text[item.span.clone()], &Default::default(), &Default::default());
            parsed.ok()?.value.map(Value::from)
        };
        item.value.get_or_init(parse).as_ref()
    }
}

impl Children {
    fn of(text: &str, span: Range<usize>) -> serde_json::Result<Self> {
        let mut parser = serde_json::Deserializer::from_str(&text[span]);
        let children = parser.deserialize_any(Within(text))?;
        parser.end().map(|()| children)
    }
}

/// Finds the children of a container that is a slice of this text.
struct Within<'a>(&'a str);

impl Within<'_> {
    fn item(&self, value: &RawValue) -> Item {
        let start = value.get().as_ptr().addr() - self.0.as_ptr().addr();
        Item::at(start..start + value.get().len())
    }
}

impl<'de> Visitor<'de> for Within<'_> {
    type Value = Children;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Children, A::Error> {
        let mut children = Children::default();
        while let Some((name, value)) = object.next_entry()? {
            children.positions.insert(name, children.items.len());
            children.items.push(self.item(value));
        }
        Ok(children)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Children, A::Error> {
        let mut children = Children::default();
        while let Some(value) = array.next_element()? {
            children.items.push(self.item(value));
        }
        Ok(children)
    }
}
