//! Fetches a file whose hash is known. The machine needs no curl, and no certificates of its own.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
    time::Duration,
};

use digest_io::HashReader;
use sha2::Sha256;
use url::Url;

use super::{Env, fs, http::HttpRequest, progress::Tally, watch::WatchedFile};
use crate::{Error, Result, bail, error::ErrorContext};

const MAX_SIZE: u64 = 8 << 30;

/// Returns the content, rewound, in a nameless file in `dir`, so that a crash leaves nothing behind.
pub fn fetch(url: &str, sha256: &str, env: &Env, ca_variables: &[&str], dir: &Path, tally: &Tally) -> Result<File> {
    let mut file = fs::attempt("write in", "a new file", dir, || tempfile::tempfile_in(dir))?;
    let (body, size) = open(url, env, ca_variables)?;
    tally.expect(0, size.unwrap_or(0));
    let mut source = HashReader::<Sha256, _>::new(tally.reading(body).take(MAX_SIZE + 1));
    if fs::copy(&mut source, &mut file, dir).map_err(|error| error.at(url))? > MAX_SIZE {
        bail!("{url} is larger than the limit of {} GiB", MAX_SIZE >> 30);
    }
    let found = hex::encode(source.finalize());
    if !found.eq_ignore_ascii_case(sha256) {
        return Err(Error::new(format!("{url} has the sha256 {found}, and the profile wants {sha256}"))
            .hint("nothing was kept; if its publisher gives the new hash, put that in the profile"));
    }
    file.rewind().context(|| "cannot read the download")?;
    Ok(file)
}

/// Returns the content, and its size if that is told.
fn open(url: &str, env: &Env, ca_variables: &[&str]) -> Result<(Box<dyn Read>, Option<u64>)> {
    if let Some(path) = Url::parse(url).ok().filter(|url| url.scheme() == "file") {
        let path = path.to_file_path().map_err(|()| Error::new(format!("{url} is not a path on this machine")))?;
        return Ok((Box::new(open_file(&path)?), fs::metadata(&path)?.map(|found| found.len())));
    }
    let response =
        HttpRequest::new(url, env, ca_variables)?.following_redirects().timeout(Duration::from_secs(1800)).get()?;
    if !response.is_success() {
        bail!("{url} answers with status {}", response.status);
    }
    let size = response.header("content-length").and_then(|length| length.parse().ok());
    Ok((response.body, size))
}

/// A file's sha256, whatever its size.
pub fn sha256_of(path: &Path) -> Result<String> {
    let mut source = HashReader::<Sha256, _>::new(open_file(path)?);
    fs::copy(&mut source, &mut io::sink(), path)?;
    Ok(hex::encode(source.finalize()))
}

fn open_file(path: &Path) -> Result<WatchedFile> {
    let file = fs::attempt("read", "an open", path, || fs::open(path, fs::OFlags::RDONLY | fs::OFlags::NONBLOCK))?;
    Ok(WatchedFile(file, path.into()))
}
