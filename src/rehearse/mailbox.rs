//! Small JSON files through which the processes of one sandbox tell each other things.

use std::path::{Path, PathBuf};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, error::Doing, host::fs};

/// The sandbox has its own.
const DIR: &str = "/dev/shm";

fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(format!("preflight-{name}.json"))
}

pub fn write(name: &str, value: &impl Serialize) -> Result<()> {
    // An agent may run one server twice at once, so each writer has a temporary file of its own.
    let failed = || format!("cannot write {}", path(name).display());
    let temporary = tempfile::NamedTempFile::new_in(DIR).doing(failed)?;
    serde_json::to_writer(temporary.as_file(), value).doing(failed)?;
    temporary.persist(path(name)).map(drop).doing(failed)
}

pub fn read<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(&path(name)).ok()??).ok()
}
