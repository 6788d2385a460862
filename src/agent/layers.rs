//! Configuration in layers: which one gives a value, and which one a fix must write.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    Layer, Sourced,
    tree::{entries, strings},
    units::duration,
};
use crate::change::{Fix, format::lookup};

/// The layers that an agent reads, the weakest first. Tables merge key by key, and any other value is replaced.
pub struct Layers {
    layers: Vec<Arc<Layer>>,
    /// The index of the user's own file, or what stands in for it. A fix writes no weaker layer.
    user: usize,
    pub merged: Value,
}

impl Layers {
    /// `below` are weaker than the user's own layer, and `above` are stronger.
    pub fn new(below: Vec<Layer>, user: Layer, above: Vec<Layer>) -> Self {
        let index = below.len();
        let layers: Vec<_> = below.into_iter().chain([user]).chain(above).map(Arc::new).collect();
        let mut merged = Value::Object(Default::default());
        for layer in layers.iter().filter(|layer| layer.tree.is_object()) {
            merge(&mut merged, &layer.tree);
        }
        Self { layers, user: index, merged }
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Arc<Layer>> {
        self.layers.iter()
    }

    pub fn user(&self) -> &Arc<Layer> {
        &self.layers[self.user]
    }

    /// The merged value, and the strongest layer that sets it.
    pub fn get(&self, key: &[&str]) -> Option<Sourced<&Value>> {
        let origin = self.layers[self.strongest(key)?].origin(key);
        Some(Sourced { value: lookup(&self.merged, key)?, origin })
    }

    pub fn text(&self, key: &[&str]) -> Option<&str> {
        lookup(&self.merged, key)?.as_str()
    }

    pub fn string(&self, key: &[&str]) -> Option<Sourced<String>> {
        self.get(key)?.and_then(|value| value.as_str().map(str::to_owned))
    }

    pub fn duration(&self, key: &[&str], unit: Duration) -> Option<Sourced<Duration>> {
        self.get(key)?.and_then(|value| Some(duration(value.as_f64()?, unit)))
    }

    /// Where a key is first written, for a table whose order matters: in which layer, and how far into it.
    pub fn position(&self, key: &[&str]) -> Option<(usize, Option<usize>)> {
        let index = self.layers.iter().position(|layer| lookup(&layer.tree, key).is_some())?;
        let layer = &self.layers[index];
        Some((index, layer.format.offset_of(&layer.text, &layer.full_key(key))))
    }

    pub fn is_true(&self, key: &[&str]) -> bool {
        lookup(&self.merged, key) == Some(&Value::Bool(true))
    }

    /// The names in a table.
    pub fn names(&self, key: &[&str]) -> impl Iterator<Item = &str> + use<'_> {
        lookup(&self.merged, key).into_iter().flat_map(entries).map(|(name, _)| name)
    }

    fn strongest(&self, key: &[&str]) -> Option<usize> {
        self.layers.iter().rposition(|layer| lookup(&layer.tree, key).is_some())
    }

    /// The layer in which setting `key` takes effect.
    pub fn place(&self, key: &[&str]) -> &Arc<Layer> {
        self.place_beside(key, |_| true)
    }

    pub fn set(&self, key: &[&str], value: impl Into<Value>) -> Fix {
        self.place(key).set(key, value)
    }

    /// Adds to a list in `place`. A list replaces those below it, so a new one starts with what they held.
    pub fn extend(&self, place: &Layer, key: &[&str], items: &[&str]) -> Fix {
        let inherits = lookup(&place.tree, key).is_none();
        let held = if inherits { lookup(&self.merged, key) } else { None };
        let held = held.into_iter().flat_map(strings);
        place.add(key, &held.filter(|held| !items.contains(held)).chain(items.iter().copied()).collect::<Vec<_>>())
    }

    /// Like [`place`](Self::place), for a key that makes no sense without another. It is no weaker than the first layer
    /// for which `anchor` holds.
    pub fn place_beside(&self, key: &[&str], anchor: impl Fn(&Value) -> bool) -> &Arc<Layer> {
        let anchor = self.layers.iter().position(|layer| anchor(&layer.tree));
        &self.layers[self.strongest(key).max(anchor).unwrap_or(0).max(self.user)]
    }
}

fn merge(below: &mut Value, above: &Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            for (name, value) in above {
                merge(below.entry(name).or_insert(Value::Null), value);
            }
        }
        (below, above) => *below = above.clone(),
    }
}
