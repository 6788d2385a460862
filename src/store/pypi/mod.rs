//! Tools from PyPI. The store's uv chooses the wheels, and each tool is a virtual environment over a conda Python.

mod bytecode;
mod index;
mod resolve;
mod scripts;
mod settings;
mod uv;
mod venv;

use std::sync::Arc;

pub use resolve::resolve;

use super::Recipe;
use crate::profile::PypiEnvironment;

pub fn recipe(name: &str, pins: &PypiEnvironment) -> Arc<dyn Recipe> {
    Arc::new(venv::Venv::new(name, pins))
}
