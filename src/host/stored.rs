//! What preflight keeps on disk: JSON objects that carry the version of their format in `schema`, and blobs.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::Metadata,
    io::{ErrorKind, Read},
    ops::Deref,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::fs;
use crate::{Error, Result, bail, error::ErrorContext, text};

pub fn encode(record: &impl Serialize, schema: u32) -> Vec<u8> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        schema: u32,
        #[serde(flatten)]
        record: &'a T,
    }
    let mut bytes = serde_json::to_vec_pretty(&Versioned { schema, record }).expect("records are plain data");
    bytes.push(b'\n');
    bytes
}

/// A path that can be stored whatever bytes its name has: as text if it is UTF-8, and otherwise as numbers.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AnyPath {
    Text(String),
    Bytes(OsString),
}

impl From<PathBuf> for AnyPath {
    fn from(path: PathBuf) -> Self {
        path.into_os_string().into_string().map_or_else(Self::Bytes, Self::Text)
    }
}

impl Deref for AnyPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        match self {
            Self::Text(text) => text.as_ref(),
            Self::Bytes(bytes) => bytes.as_ref(),
        }
    }
}

pub enum Stored<T> {
    Missing,
    Damaged(Error),
    Whole(T),
}

/// Reads a record that the user names, such as a lock or a receipt. `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Option<T>> {
    fs::read_text(path)?.map(|text| parse(&text, path, newest)).transpose()
}

/// As [`read`], for the text of the file at `path`.
pub fn parse<T: DeserializeOwned>(text: &str, path: &Path, newest: u32) -> Result<T> {
    decode(text.as_bytes(), path, newest)?
}

/// Reads a record from the state directory. It is an error if the record must be left alone: it is from a newer
/// release, or root cannot [trust](require_trusted) it.
pub fn read_state<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Stored<T>> {
    require_trusted(fs::dir_of(path))?;
    match read_any_size(path) {
        Ok(Some((bytes, metadata))) => {
            require_owned_by_root(path, &metadata)?;
            Ok(decode(&bytes, path, newest)?.map_or_else(Stored::Damaged, Stored::Whole))
        }
        Ok(None) => Ok(Stored::Missing),
        Err(error) => Ok(Stored::Damaged(error)),
    }
}

/// A format above `newest` is refused, since we would misread it. The inner error is that of a damaged record.
fn decode<T: DeserializeOwned>(bytes: &[u8], path: &Path, newest: u32) -> Result<Result<T>> {
    #[derive(Deserialize)]
    struct Header {
        schema: u32,
    }
    let record = match serde_json::from_slice(bytes) {
        Ok(Header { schema }) if schema > newest => {
            let path = path.display();
            let message = format!("{path} has format {schema}, from a newer preflight; this one reads up to {newest}");
            return Err(Error::new(message).hint("upgrade preflight"));
        }
        Ok(_) => serde_json::from_slice(bytes),
        Err(error) => Err(error),
    };
    Ok(record.context(|| format!("cannot understand {}", path.display())))
}

/// Whatever preflight could write it must be able to read back, so the limit on other files does not hold here.
fn read_any_size(path: &Path) -> Result<Option<(Vec<u8>, Metadata)>> {
    let open = || match fs::open(path, fs::OFlags::RDONLY | fs::OFlags::NONBLOCK) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        opened => opened.and_then(|file| Ok(Some((file.metadata()?, file)))),
    };
    let Some((metadata, file)) = fs::attempt("read", "a read", path, open)? else { return Ok(None) };
    if !metadata.is_file() {
        bail!("{} is not a regular file", path.display());
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(metadata.len() as usize + 1).context(|| format!("cannot read {}", path.display()))?;
    // In pieces, so that a long read is not taken for a hung disk.
    while fs::attempt("read", "a read", path, || (&file).take(8 << 20).read_to_end(&mut bytes))? > 0 {}
    Ok(Some((bytes, metadata)))
}

/// Whether a file in the state directory holds exactly these bytes, and could be read as a record.
pub fn holds(path: &Path, bytes: &[u8]) -> bool {
    let fits = |found: Metadata| found.len() == bytes.len() as u64 && require_owned_by_root(path, &found).is_ok();
    fs::metadata(path).is_ok_and(|found| found.is_some_and(fits))
        && read_any_size(path).is_ok_and(|found| found.is_some_and(|(found, _)| found == bytes))
}

/// Root's records say what root will write and run, so it takes none from a directory that another user could fill.
pub fn require_trusted(dir: &Path) -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    fs::metadata(dir)?.map_or(Ok(()), |found| require_owned_by_root(dir, &found))
}

fn require_owned_by_root(path: &Path, found: &Metadata) -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    let refusal = |reason| Error::new(format!("root takes no state from {}, since {reason}", path.display()));
    if found.uid() != 0 {
        return Err(refusal("another user owns it")
            .hint("give root its own home, as `sudo -H` does, and an XDG_STATE_HOME that is its own or unset"));
    }
    if found.mode() & 0o022 != 0 {
        return Err(refusal("other users may write to it")
            .hint(format!("remove it; or, if you trust what it holds: chmod go-w {}", text::shell_word(path))));
    }
    Ok(())
}

/// The state directory's `blobs/`, where content is kept under its SHA-256.
pub struct Blobs(PathBuf);

impl Blobs {
    pub fn under(state: &Path) -> Self {
        Self(state.join("blobs"))
    }

    pub fn path(&self, sha256: &str) -> PathBuf {
        self.0.join(sha256)
    }

    /// The paths of all blobs but these, and of any that was never finished.
    pub fn all_but(&self, needed: &BTreeSet<String>) -> Result<Vec<PathBuf>> {
        let needed: BTreeSet<_> = needed.iter().map(|sha256| self.path(sha256)).collect();
        Ok(fs::list(&self.0)?.into_iter().filter(|path| !needed.contains(path)).collect())
    }

    pub fn read(&self, sha256: &str) -> Result<Vec<u8>> {
        let path = self.path(sha256);
        match read_any_size(&path)? {
            Some((bytes, _)) if text::sha256(&bytes) == sha256 => Ok(bytes),
            _ => bail!("the saved copy {} is missing or damaged", path.display()),
        }
    }
}
