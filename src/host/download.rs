//! Fetches a file whose hash is known. The machine needs no curl, and no certificates of its own.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
    time::Duration,
};

use sha2::{Digest, Sha256};
use url::Url;

use super::{Env, fs, http::Request, watch};
use crate::{Error, Result, bail, error::Doing, text};

const LARGEST: u64 = 8 << 30;

/// The content, rewound, in a file of `folder` that has no name: whatever happens next, nothing is left of it.
pub fn fetch(url: &str, sha256: &str, env: &Env, folder: &Path) -> Result<File> {
    let mut file = fs::attempt("write in", "a new file", folder, || tempfile::tempfile_in(folder))?;
    let mut source = Hashing(open(url, env)?.take(LARGEST + 1), Sha256::new());
    if fs::pour(&mut source, &mut file, folder).map_err(|error| error.at(url))? > LARGEST {
        bail!("{url} is larger than the limit of {} GiB", LARGEST >> 30);
    }
    let found = text::hex(&source.1.finalize());
    if !found.eq_ignore_ascii_case(sha256) {
        return Err(Error::new(format!("{url} has the sha256 {found}, and the profile wants {sha256}"))
            .hint("nothing was kept; if its publisher gives the new hash, put that in the profile"));
    }
    file.rewind().doing(|| "cannot read the download")?;
    Ok(file)
}

fn open(url: &str, env: &Env) -> Result<Box<dyn Read>> {
    if let Some(path) = Url::parse(url).ok().filter(|url| url.scheme() == "file") {
        let path = path.to_file_path().map_err(|()| Error::new(format!("{url} is not a path on this machine")))?;
        return Ok(Box::new(Watched::open(&path)?));
    }
    let response = Request::new(url, env)?.following_redirects().timeout(Duration::from_secs(1800)).get()?;
    if !response.is_success() {
        bail!("{url} answers with status {}", response.status);
    }
    Ok(response.body)
}

/// A file's sha256, whatever its size.
pub fn sha256_of(path: &Path) -> Result<String> {
    let mut source = Hashing(Watched::open(path)?, Sha256::new());
    fs::pour(&mut source, &mut io::sink(), path)?;
    Ok(text::hex(&source.1.finalize()))
}

struct Hashing<R>(R, Sha256);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| self.1.update(&buffer[..*read]))
    }
}

/// A file of which each read is watched on its own.
struct Watched(File, std::path::PathBuf);

impl Watched {
    fn open(path: &Path) -> Result<Self> {
        Ok(Self(
            fs::attempt("read", "an open", path, || fs::open(path, fs::OFlags::RDONLY | fs::OFlags::NONBLOCK))?,
            path.into(),
        ))
    }
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        watch::on("a read", &self.1, || self.0.read(buffer))
    }
}
