//! Tools from conda-forge. rattler solves, and gives the formats their types.

mod bytecode;
mod channel;
mod index;
mod launcher;
pub(super) mod npm;
pub(super) mod placeholder;
mod prefix;
mod solve;

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
};

pub use index::Indexes;
pub use placeholder::shebang;
pub use prefix::Prefix;
pub use solve::resolve;
use tar::EntryType;

use super::{
    Builder,
    recipe::short_hash,
    toolset::{self, Remembered},
};
use crate::{
    Result,
    error::ErrorContext,
    host::{archive::Extraction, fs, stored},
    profile::{Closure, CondaPins, Platform},
};

/// A prefix for this machine with one package, such as uv, which preflight itself runs to resolve or to fetch. Its
/// version is chosen once. The packages in `like` are preferred, since the store may have or need them anyway.
pub fn helper(builder: &Builder, package: &str, requirement: &str, like: &CondaPins) -> Result<PathBuf> {
    let declared = BTreeMap::from([(package.to_owned(), requirement.to_owned())]);
    let record = builder.store.dir("resolved").join(format!("{}.json", short_hash(&declared)));
    let lock = builder.lock(&record)?;
    let pins = match toolset::read(&record)? {
        Some(closure) => closure.conda,
        None => {
            let conda = resolve(builder, &declared, Platform::current()?, like)?;
            let remembered = Remembered { closure: Closure { conda, ..Closure::default() } };
            remembered.closure.validate()?;
            fs::replace(&record, &stored::encode(&remembered, toolset::FORMAT), Some(0o644))?;
            remembered.closure.conda
        }
    };
    drop(lock);
    builder.tool(&Prefix::new(&pins))
}

/// Whether an archive's entry is to be unpacked. Of its `info` directory, only the files at the top are of use: below
/// them lie its recipe and its tests.
pub fn is_needed(path: &Path, kind: EntryType) -> bool {
    let path = path.strip_prefix(".").unwrap_or(path);
    match path.starts_with("info") {
        true => kind.is_file() && path.components().count() == 2,
        false => !is_manual(path),
    }
}

/// Manuals are left out, as in a slim image. They would be a fifth of the files that every check looks at.
fn is_manual(path: &Path) -> bool {
    ["share/doc", "share/info", "share/man", "man"].iter().any(|dir| path.starts_with(dir))
}

/// Unpacks a `.conda` file, which is a zip of `info-….tar.zst` and `pkg-….tar.zst`.
pub fn unpack_zip(archive: File, mut extraction: Extraction) -> Result<()> {
    let damaged = || "the archive is damaged, or not a conda package";
    let mut zip = zip::ZipArchive::new(archive).context(damaged)?;

    for index in 0..zip.len() {
        let member = zip.by_index(index).context(damaged)?;
        if member.name_raw().ends_with(b".tar.zst") {
            extraction.add_archive(member, is_needed)?;
        }
    }
    Ok(())
}
