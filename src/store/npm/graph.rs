//! Which package of a tree needs which, as node finds them.

use std::collections::{BTreeMap, BTreeSet};

use super::manifest::{Dependency, Manifest};
use crate::profile::NESTED;

/// Manifests by their packages' places.
pub struct Graph(pub BTreeMap<String, Manifest>);

impl Graph {
    /// The place of the package that `require(name)` finds from the package at `from`.
    pub fn find(&self, from: &str, name: &str) -> Option<&str> {
        let around = std::iter::successors(Some(from), |place| Some(place.rsplit_once(NESTED)?.0));
        let mut places = around.map(|place| format!("{place}{NESTED}{name}")).chain([name.to_owned()]);
        places.find_map(|place| Some(self.0.get_key_value(&place)?.0.as_str()))
    }

    /// Those dependencies of a package that are in the tree, each with its place.
    pub fn edges<'a>(&'a self, from: &'a str) -> impl Iterator<Item = (Dependency<'a>, &'a str)> {
        let dependencies = self.0.get(from).into_iter().flat_map(Manifest::dependencies);
        dependencies.filter_map(move |dependency| self.find(from, dependency.name).map(|place| (dependency, place)))
    }

    /// The packages in `lost`, and all that cannot do without them.
    pub fn with_dependents<'a>(&'a self, mut lost: BTreeSet<&'a str>) -> BTreeSet<&'a str> {
        loop {
            let is_lost = |place: &&str| {
                !lost.contains(place) && self.edges(place).any(|(edge, to)| !edge.optional && lost.contains(to))
            };
            let more: Vec<_> = self.0.keys().map(String::as_str).filter(is_lost).collect();
            if more.is_empty() {
                return lost;
            }
            lost.extend(more);
        }
    }

    /// `from` and all that it depends on, each after its dependencies, as far as cycles allow. It passes through none
    /// of `lost`.
    pub fn reached<'a>(&'a self, from: &'a str, lost: &BTreeSet<&'a str>) -> Vec<&'a str> {
        let (mut order, mut seen) = (Vec::new(), lost.clone());
        let mut pending = vec![(from, false)];
        while let Some((place, is_expanded)) = pending.pop() {
            if is_expanded {
                order.push(place);
            } else if seen.insert(place) {
                pending.push((place, true));
                pending.extend(self.edges(place).map(|(_, to)| (to, false)));
            }
        }
        order
    }
}
