//! Finds the files that sudo or sshd reads, by following its includes and their symlinks, as they are or as they will be.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use glob::{MatchOptions, Pattern};

use super::Validator;
use crate::{Result, host::fs};

/// The kernel follows no more symlinks than this.
const MAX_LINKS: usize = 40;

/// What a path is about to be.
#[derive(Clone, PartialEq)]
pub enum Version {
    Absent,
    File { content: Arc<[u8]>, mode: u32 },
    Link(PathBuf),
}

/// By real path. Every other path is as the disk has it.
pub type Versions = BTreeMap<PathBuf, Version>;

/// What a line of the configuration refers to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reference {
    File,
    Folder,
    Pattern,
    HostKey,
}

/// A program's whole configuration.
#[derive(Clone)]
pub struct Config {
    pub(super) validator: Validator,
    /// By the name under which it is included. `None` stands for a symlink that leads nowhere.
    pub(super) files: BTreeMap<PathBuf, Option<Arc<[u8]>>>,
    /// The host keys that it names and that are about to change.
    pub(super) keys: Versions,
    /// The real path of each file and key, and of each symlink on the way to one.
    places: BTreeSet<PathBuf>,
    includes: Vec<Include>,
}

#[derive(Clone)]
struct Include {
    /// For the path as it is written, and with its folder's symlinks resolved.
    patterns: [Pattern; 2],
    is_of_folder: bool,
}

impl Include {
    fn matches(&self, path: &Path) -> bool {
        let options =
            MatchOptions { require_literal_leading_dot: true, require_literal_separator: true, case_sensitive: true };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_skipped = self.is_of_folder && (name.contains('.') || name.ends_with('~'));
        !is_skipped && self.patterns.iter().any(|pattern| pattern.matches_path_with(path, options))
    }
}

/// Returns `path` with the symlinks of its folder resolved.
fn place_of(path: &Path) -> PathBuf {
    let dir = fs::real_path(fs::dir_of(path)).ok();
    dir.zip(path.file_name()).map_or(path.into(), |(dir, name)| dir.join(name))
}

/// A path as it is written, with the symlinks of its folder resolved, and with its own too.
pub struct Aliases(Vec<PathBuf>);

impl Aliases {
    pub fn of(path: &Path) -> Self {
        let real = fs::canonical(path);
        // Every declared file is asked about, and nearly all are there under their real names.
        if real == path && fs::exists(path) == Ok(true) {
            return Self(vec![real]);
        }
        Self(vec![path.into(), place_of(path), real])
    }
}

/// Returns an absolute path without `..`, by which its copy could lie outside the scratch directory.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

impl Config {
    /// Reads the files on the disk, with `versions` in their place.
    pub fn read(validator: Validator, versions: &Versions) -> Result<Self> {
        let main = validator.main_file();
        let mut config = Self::empty(validator);
        let content = config.content(main, versions)?.unwrap_or_else(|| validator.bare_main_file().as_bytes().into());
        config.add(main, content, versions)?;
        Ok(config)
    }

    pub(super) fn empty(validator: Validator) -> Self {
        Self { validator, files: BTreeMap::new(), keys: Versions::new(), places: BTreeSet::new(), includes: Vec::new() }
    }

    /// Whether a change of a path, or a new file there, changes what the program reads.
    pub fn reads(&self, Aliases(names): &Aliases) -> bool {
        names.iter().any(|name| self.places.contains(name) || self.includes.iter().any(|it| it.matches(name)))
    }

    /// Returns each file that differs from `earlier`, as a configuration with no drop-ins beside it.
    pub fn changes_alone(&self, earlier: &Self, versions: &Versions) -> Result<Vec<Self>> {
        let main = self.validator.main_file();
        let mut alone = Vec::new();
        for (path, content) in self.files.iter().filter(|(path, now)| earlier.files.get(*path) != Some(now)) {
            let Some(content) = content else { continue };
            let mut versions = versions.clone();
            let others = self.files.keys().filter(|other| *other != path && Validator::of(other).is_some());
            versions.extend(others.map(|other| (place_of(other), Version::Absent)));
            let mut config = Self::empty(self.validator);
            config.add(path, content.clone(), &versions)?;
            let keyword = if self.validator == Validator::Sudo { "#include" } else { "Include" };
            let include = format!("{keyword} {}\n", super::quoted(path));
            config.files.entry(main.into()).or_insert(Some(include.as_bytes().into()));
            alone.push(config);
        }
        Ok(alone)
    }

    /// Adds a file, and all that it refers to.
    fn add(&mut self, file: &Path, content: Arc<[u8]>, versions: &Versions) -> Result<()> {
        self.files.insert(file.into(), Some(content.clone()));
        for line in String::from_utf8_lossy(&content).lines() {
            let Some((_, kind, words)) = self.validator.reference(line) else { continue };
            for path in words.iter().filter_map(|word| self.validator.path_of(word, kind, file)).collect::<Vec<_>>() {
                if kind != Reference::HostKey {
                    self.include(&path, kind, versions)?;
                } else if let Ok(version) = self.follow(&path, versions) {
                    self.keys.insert(path, version);
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, written: &Path, kind: Reference, versions: &Versions) -> Result<()> {
        let path = if kind == Reference::Folder { written.join("*") } else { written.into() };
        let pattern = |path: &Path| {
            let literal = |path: &Path| Pattern::escape(&path.to_string_lossy());
            let text = match kind {
                Reference::Pattern => path.to_string_lossy().into(),
                Reference::Folder => format!("{}/*", literal(fs::dir_of(path))),
                _ => literal(path),
            };
            Pattern::new(&text).or_else(|_| Pattern::new(&literal(path))).unwrap_or_default()
        };
        let (dir, place) = (fs::dir_of(&path), place_of(&path));
        let include = Include { patterns: [pattern(&path), pattern(&place)], is_of_folder: kind == Reference::Folder };
        let mut names = BTreeSet::from_iter(fs::list(dir)?);
        if kind == Reference::Pattern && dir.to_string_lossy().contains(['*', '?', '[']) {
            names.extend(fs::glob::glob(Path::new("/"), include.patterns[0].as_str(), false)?.files);
        }
        let as_included =
            |real: &PathBuf| real.strip_prefix(fs::dir_of(&place)).map_or(real.clone(), |it| dir.join(it));
        names.extend(versions.keys().map(as_included));
        names.retain(|name| include.matches(name));
        self.includes.push(include);
        for name in names {
            if self.files.contains_key(&name) {
                continue;
            }
            let is_link = match versions.get(&place_of(&name)) {
                Some(version) => matches!(version, Version::Link(_)),
                None => fs::read_link(&name).is_some(),
            };
            match self.content(&name, versions)? {
                Some(content) => self.add(&name, content, versions)?,
                None if is_link => drop(self.files.insert(name, None)),
                None => {}
            }
        }
        Ok(())
    }

    /// Returns what the program will read at `path`. What is there and is not a file, such as /dev/null, reads as empty.
    fn content(&mut self, path: &Path, versions: &Versions) -> Result<Option<Arc<[u8]>>> {
        Ok(match self.follow(path, versions) {
            Ok(Version::File { content, .. }) => Some(content),
            Ok(_) => None,
            Err(on_disk) if fs::is_file(&on_disk)? => fs::read(&on_disk)?.map(Into::into),
            Err(on_disk) => fs::exists(&on_disk)?.then(Arc::default),
        })
    }

    /// Follows symlinks to the version of what `path` leads to. If that has none, returns a path to read it at.
    fn follow(&mut self, path: &Path, versions: &Versions) -> Result<Version, PathBuf> {
        let (mut on_disk, mut place) = (path.to_owned(), place_of(path));
        for _ in 0..MAX_LINKS {
            self.places.insert(place.clone());
            let target = match versions.get(&place) {
                Some(Version::Link(target)) => {
                    on_disk = fs::dir_of(&place).join(target);
                    target.clone()
                }
                Some(version) => return Ok(version.clone()),
                None => fs::read_link(&place).ok_or(&on_disk)?,
            };
            place = place_of(&fs::dir_of(&place).join(target));
        }
        Ok(Version::Absent)
    }

    /// Returns a line of `file` for its copy, which refers to the copies of other files.
    pub(super) fn redirect(&self, line: &[u8], file: &Path, copy_of: &impl Fn(&Path) -> PathBuf) -> Vec<u8> {
        let text = str::from_utf8(line).unwrap_or_default();
        let Some((keyword, kind, words)) = self.validator.reference(text) else { return line.into() };
        let word = |written: &String| {
            let path = self.validator.path_of(written, kind, file);
            super::quoted(&match path.filter(|path| kind != Reference::HostKey || self.keys.contains_key(path)) {
                Some(path) => copy_of(&path),
                None if self.validator == Validator::Sudo => fs::dir_of(file).join(written),
                None => written.into(),
            })
        };
        let end = &text[text.trim_end_matches(['\r', '\n']).len()..];
        format!("{keyword} {}{end}", words.iter().map(word).collect::<Vec<_>>().join(" ")).into_bytes()
    }
}

impl Validator {
    /// If a line refers to other files, returns its keyword and their paths, as they are written.
    pub(super) fn reference(self, line: &str) -> Option<(&str, Reference, Vec<String>)> {
        let (keyword, rest) = line.trim().split_once([' ', '\t', '='])?;
        let kind = match (self, keyword) {
            // sudo takes an indented `#include` for a comment.
            _ if keyword.starts_with('#') && !line.starts_with('#') => return None,
            (Self::Sudo, "@include" | "#include") => Reference::File,
            (Self::Sudo, "@includedir" | "#includedir") => Reference::Folder,
            (Self::Sshd, _) if keyword.eq_ignore_ascii_case("include") => Reference::Pattern,
            (Self::Sshd, _) if keyword.eq_ignore_ascii_case("hostkey") => Reference::HostKey,
            _ => return None,
        };
        Some((keyword, kind, shlex::split(rest.trim_start_matches([' ', '\t', '=']))?))
    }

    /// Makes a path that `file` refers to absolute. Returns `None` for one that only the program can work out.
    pub(super) fn path_of(self, written: &str, kind: Reference, file: &Path) -> Option<PathBuf> {
        let is_known = match self {
            Self::Sudo => !written.contains("%h"),
            Self::Sshd => written.starts_with('/') || kind != Reference::HostKey && !written.starts_with('~'),
        };
        // sudo starts a relative path at the including file, and sshd at /etc/ssh.
        let base = fs::dir_of(if self == Self::Sudo { file } else { self.main_file() });
        is_known.then(|| without_dots(&base.join(written)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_lead_to_copies_and_never_out_of_their_folder() {
        let copy_of = |path: &Path| PathBuf::from(format!("/c{}", path.display()));
        for (validator, line, copied) in [
            (Validator::Sudo, "@includedir /etc/sudoers.d\n", "@includedir /c/etc/sudoers.d\n"),
            (Validator::Sudo, "#includedir sudoers.d", "#includedir /c/etc/sudoers.d"),
            (Validator::Sudo, "@include sudoers\\ local\n", "@include \"/c/etc/sudoers local\"\n"),
            (Validator::Sudo, "@include ../../../x\n", "@include /c/x\n"),
            (Validator::Sudo, "@include sudoers.%h\n", "@include /etc/sudoers.%h\n"),
            (Validator::Sudo, "# include /etc/sudoers.d\n", "# include /etc/sudoers.d\n"),
            (Validator::Sshd, " include=sshd_config.d/* /x\r\n", "include /c/etc/ssh/sshd_config.d/* /c/x\r\n"),
            (Validator::Sshd, "HostKey /etc/ssh/unchanged\n", "HostKey /etc/ssh/unchanged\n"),
            (Validator::Sshd, "Banner /etc/ssh/sshd_config.d/a\n", "Banner /etc/ssh/sshd_config.d/a\n"),
        ] {
            let redirected = Config::empty(validator).redirect(line.as_bytes(), validator.main_file(), &copy_of);
            assert_eq!(String::from_utf8(redirected).unwrap(), copied);
        }
    }
}
