//! Moves archives from one store's downloads to another's, for a machine that can reach no mirror.

use std::{collections::BTreeSet, io::Read, path::PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Archive, Builder, Store, fetch};
use crate::{
    Result,
    host::{fs, parallel},
    profile::Closure,
};

/// An archive among a store's downloads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Download {
    pub archive: Archive,
    pub path: PathBuf,
    pub size: u64,
}

fn archives(closure: &Closure) -> Vec<Archive> {
    let all = super::all_recipes(closure).into_iter().flat_map(|recipe| recipe.archives());
    all.unique_by(|archive| archive.digest.name().to_owned()).collect()
}

/// Returns the names of the closure's archives of which a store has no intact download.
pub fn missing(store: &Store, closure: &Closure) -> BTreeSet<String> {
    let name_if_missing = |archive: &Archive| {
        let is_intact = fetch::is_intact(archive, &store.download(&archive.digest));
        (!is_intact).then(|| archive.digest.name().to_owned())
    };
    parallel::map(&archives(closure), parallel::cores(), name_if_missing).into_iter().flatten().collect()
}

/// Makes sure that those of the closure's archives that have these names are among the downloads. It builds nothing, so
/// the closure may be for any platform.
pub fn gather(builder: &Builder, closure: &Closure, names: &BTreeSet<String>) -> Result<Vec<Download>> {
    let is_wanted = |archive: &Archive| names.contains(archive.digest.name());
    let recipes = super::all_recipes(closure);
    let fetched = parallel::map(&recipes, recipes.len(), |recipe| fetch::downloads(builder, &**recipe, is_wanted));
    fetched.into_iter().collect::<Result<()>>()?;
    let describe = |archive: Archive| {
        let path = builder.store.download(&archive.digest);
        Ok(Download { size: fs::stat(&path)?.len(), path, archive })
    };
    archives(closure).into_iter().filter(is_wanted).map(describe).collect()
}

/// Adds the archives, whose bytes follow one another in `input`, to the downloads. Each is kept as soon as it has
/// arrived with its hash.
pub fn receive(builder: &Builder, downloads: &[Download], mut input: impl Read) -> Result<()> {
    // Waiting for an archive's lock would stall the sender, so each is written apart and then moved into place.
    let scratch = builder.scratch()?;
    let arrived = scratch.path().join("archive");
    for Download { archive, size, .. } in downloads {
        fetch::receive(archive, input.by_ref().take(*size), &arrived, None, |_| Ok(()))
            .and_then(|()| fs::rename(&arrived, &builder.store.download(&archive.digest)))
            .map_err(|error| error.at(&archive.path))?;
    }
    Ok(())
}
