//! Tools from npm.

use std::sync::Arc;

use super::{Builder, Recipe, conda};
use crate::{
    Result, bail,
    profile::{CondaPins, NpmTree, Platform},
};

/// `conda` is the rest of the closure, and `kept` is the earlier pin, which may be for another range.
pub fn resolve(
    _builder: &Builder,
    _name: &str,
    _range: &str,
    _platform: Platform,
    _conda: &CondaPins,
    _kept: Option<&NpmTree>,
) -> Result<NpmTree> {
    bail!("tools.npm is not supported yet")
}

pub fn recipe(_name: &str, _pins: &NpmTree, _node: Arc<conda::Prefix>) -> Option<Arc<dyn Recipe>> {
    None
}
