//! Unpacks tar and zip archives. No entry may lie outside the directory, or point outside it.

use std::{
    collections::HashSet,
    fs::Permissions,
    io::{BufReader, Cursor, Read, Seek},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use tar::{Entry, EntryType};

use super::{fs, manifest::KnownFiles};
use crate::{Result, bail, error::ErrorContext};

const MAX_ENTRIES: usize = 2_000_000;
const MAX_SIZE: u64 = 32 << 30;
/// Linux takes no longer target for a symlink.
const MAX_TARGET: u64 = 4096;
/// The time of a sealed file from a zip, whose own times have no zone: 1 January 2000.
const ZIP_TIME: i64 = 946_684_800;

/// Makes `dir` and fills it, without the first `strip` parts of each path. After an error it is half full.
pub fn unpack(mut archive: impl Read + Seek, dir: &Path, strip: usize) -> Result<()> {
    let mut start = Vec::new();
    archive
        .by_ref()
        .take(4)
        .read_to_end(&mut start)
        .and_then(|_| archive.rewind())
        .context(|| "cannot read the archive")?;
    let mut extraction = Extraction::new(dir, strip)?;
    match start[..] {
        [b'P', b'K', 3, 4] => extraction.add_zip(archive, ZipStyle::Unzip)?,
        _ => extraction.add_archive(archive, |_, _| true)?,
    }
    if fs::list(dir)?.is_empty() {
        bail!("the archive holds nothing, once {strip} parts are stripped from each path");
    }
    Ok(())
}

fn decompress<'a>(archive: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let unreadable = || "cannot read the archive";
    let (mut start, mut rest) = (Vec::new(), BufReader::with_capacity(128 << 10, archive));
    rest.by_ref().take(5).read_to_end(&mut start).context(unreadable)?;
    let archive = Cursor::new(start.clone()).chain(rest);
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(archive)),
        [0xfd, b'7', b'z', b'X', b'Z'] => Box::new(lzma_rust2::XzReader::new(archive, true)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(archive).context(unreadable)?),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(archive)),
        _ => Box::new(archive),
    })
}

/// Whose reading of a zip to follow.
#[derive(Clone, Copy, PartialEq)]
pub enum ZipStyle {
    Unzip,
    /// A symlink becomes a file, and an empty directory is left out.
    Pip,
}

/// A new directory, which one or more archives fill.
pub struct Extraction<'a> {
    root: &'a Path,
    strip: usize,
    /// The directories that we made, which are therefore not symlinks.
    dirs: HashSet<PathBuf>,
    /// All else that we made.
    files: HashSet<PathBuf>,
    size: u64,
    /// Where the files are to be sealed, this gets their hashes.
    known: Option<&'a KnownFiles>,
}

impl<'a> Extraction<'a> {
    /// Makes `root`. Each entry will lose the first `strip` parts of its path.
    pub fn new(root: &'a Path, strip: usize) -> Result<Self> {
        let mut extraction = Self { root, strip, dirs: HashSet::new(), files: HashSet::new(), size: 0, known: None };
        extraction.make_dir(Path::new(""))?;
        Ok(extraction)
    }

    /// Makes each file read-only, and hashes it as it is written, for a directory that is to be sealed.
    pub fn for_sealing(self, known: &'a KnownFiles) -> Self {
        Self { known: Some(known), ..self }
    }

    /// Unpacks the entries of a tar archive that `keep` accepts, by their path in the archive and their type.
    pub fn add_archive(&mut self, archive: impl Read, keep: impl Fn(&Path, EntryType) -> bool) -> Result<()> {
        let damaged = || "the archive is damaged, or not a tar file";
        let mut archive = tar::Archive::new(BufReader::with_capacity(64 << 10, decompress(archive)?));
        for (index, entry) in archive.entries().context(damaged)?.enumerate() {
            let mut entry = entry.context(damaged)?;
            let name = entry.path().context(damaged)?.into_owned();
            self.count(index, entry.size())?;
            if keep(&name, entry.header().entry_type()) {
                self.add(&name, &mut entry).map_err(|error| error.at(format_args!("the archive's entry {name:?}")))?;
            }
        }
        Ok(())
    }

    pub fn add_zip(&mut self, archive: impl Read + Seek, style: ZipStyle) -> Result<()> {
        let damaged = || "the archive is damaged, or not a zip file";
        let mut zip = zip::ZipArchive::new(BufReader::new(archive)).context(damaged)?;
        for index in 0..zip.len() {
            let entry = zip.by_index(index).context(damaged)?;
            let (name, size) = (PathBuf::from(&*String::from_utf8_lossy(entry.name_raw())), entry.size());
            self.count(index, size)?;
            let added = match style {
                ZipStyle::Pip if entry.is_dir() => Ok(()),
                ZipStyle::Unzip if entry.is_dir() => self.relative_path(&name).and_then(|dir| self.make_dir(&dir)),
                ZipStyle::Unzip if entry.is_symlink() => {
                    let target = std::io::read_to_string(entry.take(MAX_TARGET)).context(damaged)?;
                    self.add_symlink(&name, Path::new(&target))
                }
                _ => {
                    let mode = if entry.unix_mode().is_some_and(|mode| mode & 0o111 != 0) { 0o755 } else { 0o644 };
                    self.add_file(&name, mode, &mut entry.take(size))
                }
            };
            added.map_err(|error| error.at(format_args!("the archive's entry {name:?}")))?;
        }
        Ok(())
    }

    fn add_file(&mut self, name: &Path, mode: u32, content: &mut impl Read) -> Result<()> {
        let Some(path) = self.make_room(name)? else { return Ok(()) };
        match self.known {
            Some(known) => known.write(content, &path, mode, ZIP_TIME),
            None => write_unsealed(content, &path, mode, None),
        }
    }

    fn add_symlink(&mut self, name: &Path, target: &Path) -> Result<()> {
        let Some(path) = self.make_room(name)? else { return Ok(()) };
        if !stays_inside(target, fs::dir_of(&path).strip_prefix(self.root).unwrap_or(Path::new(""))) {
            bail!("it points outside the folder, at {target:?}");
        }
        fs::symlink(target, &path).map(drop)
    }

    /// Returns the path at which to make an entry that is no directory, or `None` if all of its name is stripped.
    fn make_room(&mut self, name: &Path) -> Result<Option<PathBuf>> {
        let relative = self.relative_path(name)?;
        let Some(parent) = relative.parent() else { return Ok(None) };
        self.make_dir(parent)?;
        let path = self.root.join(&relative);
        // A later entry replaces an earlier one of the same name.
        if !self.files.insert(relative) {
            fs::remove(&path)?;
        }
        Ok(Some(path))
    }

    /// Holds the archive to its limits, given one more entry.
    fn count(&mut self, index: usize, size: u64) -> Result<()> {
        self.size = self.size.saturating_add(size);
        if index >= MAX_ENTRIES || self.size > MAX_SIZE {
            bail!("the archive holds more than the limit of {MAX_ENTRIES} entries or {} GiB", MAX_SIZE >> 30);
        }
        Ok(())
    }

    /// An entry's path from the root.
    fn relative_path(&self, name: &Path) -> Result<PathBuf> {
        if name.components().any(|part| matches!(part, Component::RootDir | Component::ParentDir)) {
            bail!("it leads outside the folder");
        }
        // As in `tar --strip-components`, a leading `.` is a part.
        Ok(name.components().skip(self.strip).filter(|part| *part != Component::CurDir).collect())
    }

    fn make_dir(&mut self, relative: &Path) -> Result<()> {
        let missing: Vec<_> = relative.ancestors().take_while(|dir| !self.dirs.contains(*dir)).collect();
        for dir in missing.into_iter().rev() {
            let path = self.root.join(dir);
            // This fails where a symlink has the name, so nothing is ever written through one.
            if !fs::create_dir(&path, 0o755)? {
                bail!("{} is taken, and is no folder of the archive", path.display());
            }
            fs::set_dir_mode(&path, 0o755)?;
            self.dirs.insert(dir.into());
        }
        Ok(())
    }

    fn add(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> Result<()> {
        let kind = entry.header().entry_type();
        // It is no file, and GNU tar gives it an absolute name.
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        if kind.is_dir() {
            return self.make_dir(&self.relative_path(name)?);
        }
        let target = entry.link_name().context(|| "its target is damaged")?.unwrap_or_default().into_owned();
        if kind == EntryType::Symlink {
            return self.add_symlink(name, &target);
        }
        let Some(path) = self.make_room(name)? else { return Ok(()) };
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => write(entry, &path, self.known),
            EntryType::Link => {
                let original = self.relative_path(&target)?;
                let is_ours = original.parent().is_some_and(|dir| self.dirs.contains(dir));
                let original = self.root.join(original);
                if !is_ours || fs::read_link(&original).is_some() {
                    bail!("it is not a link to a file of the archive");
                }
                fs::hard_link(&original, &path)
            }
            _ => bail!("it is a device or a pipe"),
        }
    }
}

/// A `..` counts only at the start: after a name that is itself a symlink, it could lead anywhere.
fn stays_inside(target: &Path, from: &Path) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let ups = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    ups <= from.components().count() && parts[ups..].iter().all(|part| matches!(part, Component::Normal(_)))
}

/// The file gets no set-id bit, and only its owner may write it.
fn write(entry: &mut Entry<impl Read>, path: &Path, known: Option<&KnownFiles>) -> Result<()> {
    let mode = entry.header().mode().unwrap_or(0o644) & 0o755;
    if let Some(known) = known {
        let time = entry.header().mtime().ok().and_then(|time| i32::try_from(time).ok()).unwrap_or_default();
        return known.write(entry, path, mode, time.into());
    }
    let time =
        entry.header().mtime().ok().and_then(|time| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time)));
    write_unsealed(entry, path, mode, time)
}

fn write_unsealed(content: &mut impl Read, path: &Path, mode: u32, time: Option<SystemTime>) -> Result<()> {
    let mut file = fs::create_new(path, 0o600)?;
    fs::copy(content, &mut file, path)?;
    fs::attempt("write", "a write", path, || {
        file.set_permissions(Permissions::from_mode(mode))?;
        time.map_or(Ok(()), |time| file.set_modified(time))
    })
}

#[cfg(test)]
mod tests {
    use std::io::{self, Seek, Write};

    use super::*;

    /// Each entry is a kind, a name and a target. Names go in unchecked, as a hostile archive has them.
    fn unpacked(entries: &[(EntryType, &str, &str)], strip: usize) -> (tempfile::TempDir, Result<()>) {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, target) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o6777);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        let (mut file, scratch) = (tempfile::tempfile().unwrap(), tempfile::tempdir().unwrap());
        file.write_all(&builder.into_inner().unwrap()).and_then(|()| file.rewind()).unwrap();
        std::fs::write(scratch.path().join("outside"), "kept").unwrap();
        let result = unpack(file, &scratch.path().join("inside"), strip);
        (scratch, result)
    }

    #[test]
    fn nothing_leaves_the_dir() {
        use EntryType::*;
        for entries in [
            &[(Regular, "../new", "")][..],
            &[(Regular, "a/../../new", "")],
            &[(Regular, "/new", "")],
            &[(Symlink, "a", "..")],
            &[(Symlink, "a", "/etc")],
            &[(Symlink, "a", "."), (Symlink, "b", "a/..")],
            &[(Symlink, "a", "."), (Symlink, "a/b", "..")],
            &[(Link, "a", "../outside")],
            &[(Symlink, "a/b", "../outside"), (Link, "c", "a/b")],
            &[(Fifo, "a", "")],
        ] {
            let (scratch, result) = unpacked(entries, 0);
            assert!(result.is_err(), "{entries:?}");
            assert_eq!(fs::list(scratch.path()).unwrap().len(), 2, "{entries:?}");
        }
    }

    #[test]
    fn links_within_it_are_kept_and_set_id_bits_are_not() {
        use EntryType::*;
        let entries = [(Regular, "top/lib/a", ""), (Symlink, "top/bin/b", "../lib/a"), (Link, "top/c", "top/lib/a")];
        let (scratch, result) = unpacked(&entries, 1);
        result.unwrap();
        for name in ["inside/bin/b", "inside/c"] {
            assert_eq!(scratch.path().join(name).metadata().unwrap().permissions().mode(), 0o100755);
        }
    }
}
