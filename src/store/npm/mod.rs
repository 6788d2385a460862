//! Tools from npm. npm chooses the versions, and has no part in fetching or building.

mod client;
mod graph;
mod lockfile;
mod manifest;
mod programs;
mod registries;
mod resolve;
mod scripts;
mod tool;

use std::sync::Arc;

pub use resolve::{Lockfiles, resolve};

use super::{Recipe, conda};
use crate::profile::NpmTree;

/// `node` is the closure's conda prefix.
pub fn recipe(name: &str, pins: &NpmTree, node: Arc<conda::Prefix>) -> Arc<dyn Recipe> {
    Arc::new(tool::Tool::new(name, pins, node))
}
