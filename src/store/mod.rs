//! The store: tools in read-only directories that are named by the hash of what they are made from.
//!
//! `[tools]` is [resolved](resolve) to a [`Closure`], which pins every *archive*. An unpacked archive is a *package*.
//! A [`Recipe`] makes a *tool* of packages, mostly by hard links. An [`Environment`] is a directory of links to the
//! programs of some tools, and a generation switches to it by moving one more link. [`Store`] has the layout.

mod authorities;
mod builder;
pub mod conda;
mod environment;
mod fetch;
mod gc;
mod layout;
mod libc;
mod npm;
mod pypi;
mod recipe;
mod start;
mod toolset;
pub mod transfer;

use std::sync::Arc;

pub use builder::{BuildOptions, Builder};
pub use environment::{Contents, Environment};
pub use gc::{Collected, Collector};
pub use layout::Store;
pub use recipe::{Archive, Digest, Mirror, Provided, Recipe, Unpack};
pub use toolset::Toolset;

use crate::{
    Result,
    host::parallel,
    profile::{Closure, Platform, Tools},
};

/// Pins every archive of `tools`. The pins in `kept` that still fit stay as they are.
pub fn resolve(builder: &Builder, tools: &Tools, platform: Platform, kept: &Closure) -> Result<Closure> {
    let conda = conda::resolve(builder, &tools.conda, platform, &kept.conda)?;
    let npm = parallel::map(&Vec::from_iter(&tools.npm), 4, |&(name, range)| {
        let tree = npm::resolve(builder, name, range, platform, &conda, kept.npm.get(name));
        Ok((name.clone(), tree.map_err(|error| error.at(name))?))
    });
    let npm = npm.into_iter().collect::<Result<_>>()?;
    let pypi = pypi::resolve(builder, &tools.pypi, platform, &conda, kept)?;
    let closure = Closure { conda, npm, pypi };
    // What a mirror says is no more to be trusted than a lock.
    closure.validate()?;
    Ok(closure)
}

/// The recipes of the tools whose programs go on PATH. Where two have a program of one name, the later wins.
pub fn recipes(closure: &Closure) -> Vec<Arc<dyn Recipe>> {
    let prefix = Arc::new(conda::Prefix::new(&closure.conda));
    let mut recipes: Vec<Arc<dyn Recipe>> = Vec::new();
    if !closure.conda.is_empty() {
        recipes.push(prefix.clone());
    }
    recipes.extend(closure.npm.iter().map(|(name, tree)| npm::recipe(name, tree, prefix.clone())));
    recipes.extend(closure.pypi.iter().map(|(name, environment)| pypi::recipe(name, environment)));
    recipes
}

/// The recipes of [`recipes`], and all those that they need, each once.
pub fn all_recipes(closure: &Closure) -> Vec<Arc<dyn Recipe>> {
    let mut all = std::collections::BTreeMap::new();
    let mut pending = recipes(closure);
    while let Some(recipe) = pending.pop() {
        pending.extend(recipe.needs());
        all.insert(recipe.name().to_owned(), recipe);
    }
    all.into_values().collect()
}
