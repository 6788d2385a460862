//! Fetches a file whose hash is known. The machine needs no curl, and no certificates of its own.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
};

use digest_io::HashReader;
use sha2::Sha256;

use super::{
    fs,
    location::{Body, Location, open_file},
    progress::Tally,
};
use crate::{Error, Result, bail, error::ErrorContext};

pub const MAX_SIZE: u64 = 8 << 30;

/// Returns the content, rewound, in a nameless file in `dir`, so that a crash leaves nothing behind.
pub fn fetch(location: &Location, sha256: &str, dir: &Path, tally: &Tally) -> Result<File> {
    location.read(|body| {
        let mut file = fs::attempt("write in", "a new file", dir, || tempfile::tempfile_in(dir))?;
        let found = copy(location, body, &mut file, dir, tally)?;
        if !found.eq_ignore_ascii_case(sha256) {
            let url = location.shown();
            return Err(Error::new(format!("{url} has the sha256 {found}, and the profile wants {sha256}")).hint(
                "nothing was kept; if its publisher gives the new hash, put that in the profile, or update the lock",
            ));
        }
        file.rewind().context(|| "cannot read the download")?;
        Ok(file)
    })
}

/// The sha256 of what a location serves today.
pub fn sha256_at(location: &Location, tally: &Tally) -> Result<String> {
    location.read(|body| copy(location, body, &mut io::sink(), Path::new("/dev/null"), tally))
}

/// Copies a body to `target`, which lies at `path`, and returns its sha256.
fn copy(location: &Location, body: &mut Body, target: &mut impl Write, path: &Path, tally: &Tally) -> Result<String> {
    let url = location.shown();
    tally.expect(0, body.size.unwrap_or(0));
    let mut source = HashReader::<Sha256, _>::new(tally.reading(body).take(MAX_SIZE + 1));
    if fs::copy(&mut source, target, path).map_err(|error| error.at(&url))? > MAX_SIZE {
        bail!("{url} is larger than the limit of {} GiB", MAX_SIZE >> 30);
    }
    Ok(hex::encode(source.finalize()))
}

/// A file's sha256, whatever its size.
pub fn sha256_of(path: &Path) -> Result<String> {
    let mut source = HashReader::<Sha256, _>::new(open_file(path)?);
    fs::copy(&mut source, &mut io::sink(), path)?;
    Ok(hex::encode(source.finalize()))
}
