//! Puts the running binary on a host's PATH, and keeps it at the version of whoever applies.
//!
//! It is no edit of the journal's: it is large, and a rollback must not take away the release that can read the journal.

use std::{
    fs::{File, Metadata, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use digest_io::IoWrapper;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Env, forwarder, fs,
    stored::{self, Stored},
};
use crate::{Result, error::ErrorContext};

pub const NAME: &str = "preflight";

/// Where a user who is not root gets it, from their home.
pub const USER_DIR: &str = ".local/bin";

const OWN: &str = "/proc/self/exe";
const FORMAT: u32 = 1;

/// `installed.json`, in the state directory.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// The newest copy, and the one that it was about to replace.
    copies: Vec<Stamp>,
}

/// What tells a copy of ours from a file that somebody else has put in its place.
#[derive(Clone, Serialize, Deserialize)]
struct Stamp {
    sha256: String,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn is_untouched(&self, found: &Metadata) -> bool {
        self.size == found.len() && self.modified == (found.mtime(), found.mtime_nsec())
    }
}

#[derive(PartialEq)]
pub enum Found {
    /// This very build is there, whoever installed it.
    Current,
    Missing,
    /// An earlier apply installed another build.
    Outdated,
    /// Somebody else has installed another build at this path.
    Foreign(PathBuf),
}

pub struct Installation {
    pub path: PathBuf,
    pub found: Found,
    record: PathBuf,
    /// The copy at `path`, if it is ours.
    ours: Option<Stamp>,
}

impl Installation {
    /// Looks at what the caller has. While nothing has changed, it reads no binary that came over ssh.
    pub fn find(env: &Env) -> Result<Self> {
        let system = fs::dir_of(&env.sysconf()).to_owned();
        let is_root = nix::unistd::geteuid().is_root();
        let path = if is_root { system.join(forwarder::DIR) } else { env.home().join(USER_DIR) }.join(NAME);
        let record = env.state_dir().join("installed.json");
        let ours = recognise(&path, &record)?;
        let found = match &ours {
            Some(stamp) if stamp.sha256 == own_sha256()? && fs::stat(&path)?.mode() & 0o7777 == 0o755 => Found::Current,
            Some(_) => Found::Outdated,
            None => {
                // To come before another on PATH is to replace it too. Root's PATH is not that of the run's user.
                let others = match is_root {
                    true => ["usr/local/sbin", "usr/sbin", "usr/bin"].map(|dir| system.join(dir).join(NAME)).into(),
                    false => Vec::from_iter(env.which(NAME, Path::new("/"))),
                };
                let is_taken = |path: &&PathBuf| fs::read_link(path).is_some() || fs::is_visible(path);
                match [&path].into_iter().chain(&others).find(is_taken) {
                    None => Found::Missing,
                    Some(other) if is_this_build(other) == Ok(true) => Found::Current,
                    Some(other) => Found::Foreign(other.clone()),
                }
            }
        };
        Ok(Self { path, found, record, ours })
    }

    /// Whether `path` holds our copy, or is free for one.
    pub fn is_ours(&self) -> bool {
        self.ours.is_some() || self.found == Found::Missing
    }

    /// Swaps the running binary in, so that a preflight which is at work keeps its own. The caller holds the journal's
    /// lock.
    pub fn write(&self) -> Result<()> {
        fs::create_open_dir(fs::dir_of(&self.path))?;
        let staging = fs::staging_path(&self.path, Path::new(""));
        fs::remove(&staging)?;
        let written = self.stage(&staging).and_then(|()| fs::rename(&staging, &self.path));
        written.and(fs::remove(&staging))
    }

    /// The record comes before the swap and knows both copies, so that neither is taken for another's after a crash.
    fn stage(&self, staging: &Path) -> Result<()> {
        let mut file = fs::create_new(staging, 0o700)?;
        let size = fs::copy(&mut open(OWN.as_ref())?, &mut file, &self.path)?;
        let written = fs::attempt("write", "a write", &self.path, || {
            file.set_permissions(Permissions::from_mode(0o755))?;
            file.sync_all()?;
            file.metadata()
        })?;
        let stamp = Stamp { sha256: own_sha256()?, size, modified: (written.mtime(), written.mtime_nsec()) };
        let copies = [stamp].into_iter().chain(self.ours.clone()).collect();
        fs::replace(&self.record, &stored::encode(&Record { copies }, FORMAT), Some(0o600))
    }
}

/// Returns the stamp of the file at `path`, if the record says that we put it there.
fn recognise(path: &Path, record: &Path) -> Result<Option<Stamp>> {
    let Stored::Whole(Record { copies }) = stored::read_state(record, FORMAT)? else { return Ok(None) };
    let Some(found) = fs::metadata(path)?.filter(|_| fs::read_link(path).is_none()) else { return Ok(None) };
    if let Some(stamp) = copies.iter().find(|stamp| stamp.is_untouched(&found)) {
        return Ok(Some(stamp.clone()));
    }
    if copies.iter().all(|stamp| stamp.size != found.len()) {
        return Ok(None);
    }
    // An image of the machine may not have kept the time.
    let sha256 = sha256_of(path)?;
    Ok(copies.into_iter().find(|stamp| stamp.sha256 == sha256))
}

fn is_this_build(path: &Path) -> Result<bool> {
    let own = open(OWN.as_ref())?.metadata().context(|| "cannot read this build of preflight")?;
    let found = fs::stat(path)?;
    let is_same_file = (found.dev(), found.ino()) == (own.dev(), own.ino());
    Ok(is_same_file || found.len() == own.len() && sha256_of(path)? == own_sha256()?)
}

/// A copy that came over ssh is named by its hash, which was checked on arrival.
fn own_sha256() -> Result<String> {
    let name = std::env::current_exe().ok().and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
    match name {
        Some(name) if name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) => Ok(name),
        _ => sha256_of(OWN.as_ref()),
    }
}

fn sha256_of(path: &Path) -> Result<String> {
    let mut hasher = IoWrapper(Sha256::new());
    fs::copy(&mut open(path)?, &mut hasher, path)?;
    Ok(hex::encode(hasher.0.finalize()))
}

fn open(path: &Path) -> Result<File> {
    fs::attempt("open", "an open", path, || fs::open(path, fs::OFlags::RDONLY | fs::OFlags::NONBLOCK))
}
