//! Fetches, verifies and unpacks archives, each as one stream and many at once.

use std::{
    cmp::Reverse,
    fs::File,
    io::{self, Read, Write},
    path::Path,
    sync::OnceLock,
};

use itertools::Itertools;
use sha2::{Digest as _, Sha256, Sha512};

use super::{Archive, Builder, Digest, Mirror, Recipe, Unpack, conda, layout};
use crate::{
    Error, Result, bail,
    error::{ErrorContext, ErrorKind},
    host::{
        archive::{Extraction, ZipStyle},
        download::MAX_SIZE,
        fs,
        location::open_file,
        parallel,
        progress::Tally,
    },
};

const CONNECTIONS: usize = 12;

/// Makes sure that each archive of a recipe is in the store, as a package if it is one to unpack.
pub fn packages(builder: &Builder, recipe: &dyn Recipe) -> Result<()> {
    let fetcher = Fetcher { builder, recipe, mirror: OnceLock::new() };
    fetcher.for_each(recipe.archives(), |archive| {
        if archive.unpack == Unpack::Never {
            return fetcher.download(archive, |_| Ok(())).map(drop);
        }
        builder.ensure(&builder.store.package(&archive.digest), |dir| fetcher.unpack(archive, dir)).map(drop)
    })
}

/// Makes sure that the wanted archives of a recipe are among the downloads.
pub fn downloads(builder: &Builder, recipe: &dyn Recipe, is_wanted: impl Fn(&Archive) -> bool) -> Result<()> {
    let fetcher = Fetcher { builder, recipe, mirror: OnceLock::new() };
    let wanted = recipe.archives().into_iter().filter(is_wanted).collect();
    fetcher.for_each(wanted, |archive| fetcher.download(archive, |_| Ok(())).map(drop))
}

/// Whether the file at `path` can be read, and has the archive's hash.
pub fn is_intact(archive: &Archive, path: &Path) -> bool {
    open_file(path).is_ok_and(|file| Verifier::new(archive, file, io::sink(), None).finish().is_ok())
}

struct Fetcher<'a> {
    builder: &'a Builder,
    recipe: &'a dyn Recipe,
    mirror: OnceLock<Result<Mirror>>,
}

impl Fetcher<'_> {
    /// Starts with the largest, since the rest can be done meanwhile.
    fn for_each(&self, archives: Vec<Archive>, work: impl Fn(&Archive) -> Result<()> + Sync) -> Result<()> {
        let Builder { store, tally, .. } = self.builder;
        let archives = archives.into_iter().unique_by(|archive| archive.digest.name().to_owned());
        let archives = archives.sorted_by_key(|archive| Reverse(archive.size)).collect_vec();
        let missing = archives.iter().filter(|archive| !fs::is_visible(&store.download(&archive.digest))).collect_vec();
        if !missing.is_empty() {
            tally.expect(missing.len(), missing.iter().filter_map(|archive| archive.size).sum());
        }
        let first_failure = OnceLock::new();
        parallel::map(&archives, CONNECTIONS, |archive| {
            if first_failure.get().is_none()
                && let Err(error) = work(archive)
            {
                let _ = first_failure.set(error.at(&archive.path));
            }
        });
        first_failure.into_inner().map_or(Ok(()), Err)
    }

    fn unpack(&self, archive: &Archive, dir: &Path) -> Result<()> {
        let start = || -> Result<Extraction> {
            // An earlier attempt may have left half.
            fs::remove_tree(dir)?;
            Ok(Extraction::new(dir, usize::from(archive.unpack == Unpack::Npm))?.for_sealing(&self.builder.known_files))
        };
        let unpack_tar = |stream: &mut dyn Read| match archive.unpack {
            Unpack::Npm => start()?.add_archive(stream, |_, kind| !kind.is_symlink() && !kind.is_hard_link()),
            _ => start()?.add_archive(stream, conda::is_needed),
        };
        if !matches!(archive.unpack, Unpack::Conda | Unpack::Wheel) {
            return self.download(archive, unpack_tar).map(drop);
        }
        // A zip's index is at its end.
        let file = self.download(archive, |_| Ok(()))?;
        self.builder.unpacking.run(|| match archive.unpack {
            Unpack::Wheel => start()?.add_zip(file, ZipStyle::Pip),
            _ => conda::unpack_zip(file, start()?),
        })
    }

    /// Passes an archive through `consume`, from the downloads or else from the mirror, and returns the download.
    fn download(&self, archive: &Archive, consume: impl Fn(&mut dyn Read) -> Result<()>) -> Result<File> {
        let builder = self.builder;
        let path = builder.store.download(&archive.digest);
        let _lock = builder.lock(&path)?;
        if fs::exists(&path)? {
            let mut stream = Verifier::new(archive, open_file(&path)?, io::sink(), None);
            let consumed = consume(&mut stream);
            if stream.finish().is_ok() {
                return consumed.and_then(|()| Ok(open_file(&path)?.0));
            }
            fs::remove(&path)?;
        }
        builder.require_network("fetching it")?;
        let mirror = self.mirror.get_or_init(|| self.recipe.mirror(builder)).as_ref().map_err(Error::clone)?;
        mirror(archive)?.read(|body| receive(archive, body, &path, Some(&builder.tally), &consume))?;
        builder.tally.finish_package();
        Ok(open_file(&path)?.0)
    }
}

/// Writes an archive to `path` while `consume` reads it. Unless it has its hash, nothing is left there.
/// The caller holds the lock of `path`.
pub fn receive(
    archive: &Archive,
    body: impl Read,
    path: &Path,
    tally: Option<&Tally>,
    consume: impl Fn(&mut dyn Read) -> Result<()>,
) -> Result<()> {
    let staging = layout::staging(path);
    fs::remove(&staging)?;
    let mut stream = Verifier::new(archive, body, fs::create_new(&staging, 0o644)?, tally);
    let consumed = consume(&mut stream);
    // A wrong hash is the better explanation of an archive that would not unpack.
    let verified = stream.finish();
    let kept = verified.and_then(|()| fs::rename(&staging, path));
    fs::remove(&staging)?;
    kept.and(consumed)
}

enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

/// Hashes, counts and copies all that is read through it.
struct Verifier<'a, R, W> {
    archive: &'a Archive,
    source: R,
    copy: W,
    hasher: Hasher,
    size: u64,
    tally: Option<&'a Tally>,
    /// Why the copy is not whole.
    write_failure: Option<String>,
}

impl<'a, R: Read, W: Write> Verifier<'a, R, W> {
    fn new(archive: &'a Archive, source: R, copy: W, tally: Option<&'a Tally>) -> Self {
        let hasher = match archive.digest {
            Digest::Sha256(_) => Hasher::Sha256(Sha256::new()),
            Digest::Sha512(_) => Hasher::Sha512(Sha512::new()),
        };
        Self { archive, source, copy, hasher, size: 0, tally, write_failure: None }
    }

    /// Reads what is left, and compares the hash.
    fn finish(mut self) -> Result<()> {
        let drained = io::copy(&mut io::BufReader::with_capacity(128 << 10, &mut self), &mut io::sink());
        if let Some(cause) = self.write_failure {
            bail!("cannot write it to the store: {cause}");
        }
        drained.context(|| "cannot read it to its end")?;
        let found = match self.hasher {
            Hasher::Sha256(hasher) => Digest::Sha256(hex::encode(hasher.finalize())),
            Hasher::Sha512(hasher) => Digest::Sha512(hex::encode(hasher.finalize())),
        };
        let Archive { digest: pinned, size, .. } = self.archive;
        if found == *pinned {
            return Ok(());
        }
        let is_short = size.is_some_and(|size| self.size < size);
        let error = Error::new(format!("its {} bytes have the {found}, and it is pinned to the {pinned}", self.size))
            .hint("nothing was kept; a published archive never changes, so look at the mirror and at the lock");
        Err(if is_short { error.with_kind(ErrorKind::Passing) } else { error })
    }
}

impl<R: Read, W: Write> Read for Verifier<'_, R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.write_failure.is_some() {
            return Err(io::Error::other("the store cannot be written"));
        } else if self.size > MAX_SIZE {
            return Err(io::Error::other(format!("it is larger than the limit of {} GiB", MAX_SIZE >> 30)));
        }
        let length = self.source.read(buffer)?;
        let bytes = &buffer[..length];
        self.copy.write_all(bytes).inspect_err(|error| self.write_failure = Some(error.to_string()))?;
        match &mut self.hasher {
            Hasher::Sha256(hasher) => hasher.update(bytes),
            Hasher::Sha512(hasher) => hasher.update(bytes),
        }
        self.size += length as u64;
        if let Some(tally) = self.tally {
            tally.add_bytes(length as u64);
        }
        Ok(length)
    }
}
