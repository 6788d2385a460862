//! Tools from pypi.

use std::sync::Arc;

use super::{Builder, Recipe};
use crate::{
    Result, bail,
    profile::{CondaPins, Platform, PypiEnvironment},
};

/// `conda` is the rest of the closure, and `kept` is the earlier pin, which may be for another range.
pub fn resolve(
    _builder: &Builder,
    _name: &str,
    _range: &str,
    _platform: Platform,
    _conda: &CondaPins,
    _kept: Option<&PypiEnvironment>,
) -> Result<PypiEnvironment> {
    bail!("tools.pypi is not supported yet")
}

pub fn recipe(_name: &str, _pins: &PypiEnvironment) -> Option<Arc<dyn Recipe>> {
    None
}
