//! `[files]` that come from a URL.
//!
//! A file is fetched into the state directory, and then written and journalled like any other. An archive, or a file
//! too large for the journal, is put in place at once, and what it replaces is kept beside it.

use std::{
    fs::{File, Permissions},
    io::Read,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{file, owner};
use crate::{
    Error, Result,
    agent::ca_variables,
    bail,
    change::{Desired, Edit, Fix, Stage},
    check::{CheckId, Context, Finding, Probe, Status},
    host::{
        Command, Env, Rights, archive, contents, download,
        fs::{self, Owner},
        location::Location,
        progress,
    },
    profile::{self, Declaration, Mode, PerPlatform, Platform},
    text,
};

/// The file in an unpacked directory that says which archive it came from.
const MARKER_FILE: &str = ".preflight-unpacked";

/// What this machine is to download.
#[derive(Clone)]
pub struct Source {
    pub url: String,
    /// From the profile, or else from the lock.
    pub sha256: String,
}

impl Source {
    /// Fails if there is no URL for this processor, or no hash for that URL.
    pub fn of(cx: &Context, url: &PerPlatform, sha256: Option<&PerPlatform>) -> Result<Self> {
        let Some(url) = url.current() else {
            let platform = Platform::current().map_or(std::env::consts::ARCH.into(), |platform| platform.to_string());
            return Err(Error::new(format!("it has no URL for {platform}")).hint("add one to the table of `url`"));
        };
        let pinned = || Some(cx.pins?.downloads.get(url)?.as_str());
        let Some(sha256) = sha256.and_then(PerPlatform::current).or_else(pinned) else {
            return Err(Error::new(format!("neither the profile nor the lock has a sha256 for {url}"))
                .hint("run `preflight lock`, or give its `sha256`"));
        };
        Ok(Self { url: url.into(), sha256: sha256.to_lowercase() })
    }

    /// Returns the content, once it is known to have the right hash.
    pub fn fetch(&self, cx: &Context, tally: &progress::Tally) -> Result<File> {
        download::fetch(&location(&self.url, &cx.fetching_env())?, &self.sha256, &cx.state, tally)
    }
}

/// A URL, reached with the proxy and the certificate authorities that `env` names.
pub fn location(url: &str, env: &Env) -> Result<Location> {
    let authorities: Vec<_> = ca_variables().iter().filter_map(|name| env.non_empty(name)).map(PathBuf::from).collect();
    Location::new(url, env, &authorities)
}

#[derive(Clone)]
struct DeclaredDownload {
    cx: &'static Context,
    path: PathBuf,
    source: Source,
    /// How many parts to strip from each path, if it is to be unpacked.
    unpack: Option<usize>,
    mode: Option<u32>,
    owner: Option<Owner>,
}

pub fn probe(
    cx: &'static Context,
    declared: &Path,
    file: &'static profile::File,
    mode: Option<u32>,
    owner: Option<Owner>,
) -> Probe {
    let path = cx.launch.user.expand(declared);
    let url = file.url.as_ref().expect("a file with no other body is a download");
    let source = match Source::of(cx, url, file.sha256.as_ref()) {
        Ok(source) => source,
        Err(error) => return Probe::judged(cx.show(&path), Finding::of_error(Status::Fail, error)),
    };
    let download = DeclaredDownload {
        cx,
        path: path.clone(),
        source,
        unpack: file.is_unpacked().then(|| file.strip.unwrap_or(0)),
        mode,
        owner,
    };

    let probe = Probe::new(cx.show(&path), move || match download.unpack {
        _ if cx.awaits_user(&download.path) => Ok(file::awaiting_user()),
        Some(_) => download.observe_dir(),
        None => download.observe_file(),
    });
    // A folder above it gets its owner first, which decides whose rights the download is written with.
    let owned =
        cx.profile.dirs.iter().filter(|(_, dir)| dir.owner.is_some()).map(|(dir, _)| cx.launch.user.expand(dir));
    let above = owned.filter(|dir| *dir != path && path.starts_with(dir));
    let probe = above.fold(probe, |probe, dir| probe.after(CheckId::DIR, cx.show(&dir)));
    Probe { part_of: Some(Declaration::Path(declared.into())), ..probe }
}

impl DeclaredDownload {
    fn as_owner<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.cx.actor_at(&self.path).act(work)
    }

    fn label(&self) -> String {
        format!("sha256 {} strip {}\n", self.source.sha256, self.unpack.unwrap_or(0))
    }

    fn cached(&self) -> PathBuf {
        self.cx.state.join("downloads").join(&self.source.sha256)
    }

    fn fix(&self) -> Fix {
        let url = &self.source.url;
        let path = self.cx.show(&self.path);
        let summary = match self.unpack {
            Some(_) => format!("unpack {url} as {path}"),
            None => format!("download {url} for {path}"),
        };
        let summary = match self.as_owner(|| self.place_of_old()) {
            Ok(Some(old)) => {
                format!("{summary}, and move the old one, with all that it holds, to {}", self.cx.show(&old))
            }
            _ => summary,
        };
        let download = self.clone();
        // The state directory is the caller's. The path itself is touched only through `as_owner`.
        let fix = Fix::perform(summary, Stage::of_path(&self.path, Stage::Downloads), Rights::Caller, move || {
            download.perform()
        });
        if let Some(owner) = self.owner.filter(|owner| self.as_owner(|| Ok(owner.is_within_rights())) != Ok(true)) {
            return Fix::advice(format!("{}; what lies there cannot be given to {}", fix.summary, owner.label()));
        }
        match self.as_owner(|| Ok(fs::may_write_under(fs::dir_of(&fs::real_path(&self.path)?)))) {
            Ok(true) if self.source.url.starts_with("file:") => fix,
            Ok(true) => self.cx.if_online(fix),
            Ok(false) => Fix::advice(format!("{}; preflight may not write there", fix.summary)),
            Err(error) => Fix::advice(format!("{}; {error}", fix.summary)),
        }
    }

    /// Returns where the folder that an archive replaces will be kept.
    fn place_of_old(&self) -> Result<Option<PathBuf>> {
        let path = fs::real_path(&self.path)?;
        fs::exists(&path.join(MARKER_FILE))?.then(|| free_name_beside(&path)).transpose()
    }

    /// Returns the fix that gives the declared archive's files to their owner where they are, if that is safe.
    fn fix_of_owner(&self) -> Result<Option<Fix>> {
        let Some(owner) = self.owner.filter(|owner| owner.is_within_rights()) else { return Ok(None) };
        let Context { profile, launch, .. } = self.cx;
        let dir = fs::real_path(&self.path)?;
        // What the profile declares in there has its own owner.
        let declared = profile.files.keys().chain(profile.dirs.keys()).map(|path| launch.user.expand(path));
        let kept: Vec<_> = declared.filter_map(|path| Some(dir.join(path.strip_prefix(&self.path).ok()?))).collect();
        if contents::to_give(&dir, owner, &kept)?.is_none()
            || fs::read_text(&dir.join(MARKER_FILE))? != Some(self.label())
        {
            return Ok(None);
        }
        let summary = format!("give what was unpacked in {} to {}", self.cx.show(&self.path), owner.label());
        let download = self.clone();
        let give = move || {
            let Some(paths) = contents::to_give(&dir, owner, &kept)? else {
                bail!("it has changed since it was checked")
            };
            paths.iter().try_for_each(|path| fs::give_own(path, owner))
        };
        let stage = Stage::of_path(&self.path, Stage::Downloads);
        Ok(Some(Fix::perform(summary, stage, Rights::Caller, move || download.as_owner(&give))))
    }

    fn other_owner(&self) -> Result<Option<String>> {
        owner::mismatch(&fs::canonical(&self.path), self.owner)
    }

    fn observe_dir(&self) -> Result<Finding> {
        let is_vacant = || -> Result<_> {
            Ok(fs::metadata(&self.path)?.is_none_or(|found| found.is_dir()) && fs::list(&self.path)?.is_empty())
        };
        if let Some(message) = self.as_owner(|| self.other_owner())?
            && self.as_owner(|| fs::exists(&self.path.join(MARKER_FILE)))?
        {
            let fix = self.as_owner(|| self.fix_of_owner())?;
            return Ok(Finding::fail(message).fix(fix.unwrap_or_else(|| self.fix())));
        }
        // A folder that was given to the run's user is read with their rights, since they could rewrite its records.
        let reader = self.cx.actor_at(&self.path.join(MARKER_FILE));
        Ok(match reader.act(|| fs::read_text(&self.path.join(MARKER_FILE)))? {
            Some(label) if label == self.label() => {
                let pass = Finding::pass("It was unpacked from the declared archive.");
                reader.act(|| super::unless_altered(self.cx, &self.path, pass))?
            }
            Some(_) => Finding::fail("It was unpacked from another archive.").fix(self.fix()),
            None if reader.act(is_vacant)? => Finding::fail("It has not been unpacked.").fix(self.fix()),
            None => Finding::fail("Something that preflight did not unpack is there.").advice("move it out of the way"),
        })
    }

    fn observe_file(&self) -> Result<Finding> {
        let found = self.as_owner(|| fs::metadata(&self.path))?;
        let message = match &found {
            None => "It does not exist.".into(),
            Some(found) if !found.is_file() => {
                return Ok(Finding::fail("It is not a file.").advice("move it out of the way"));
            }
            Some(_) if self.as_owner(|| download::sha256_of(&self.path))? != self.source.sha256 => {
                "Its sha256 is not as declared.".into()
            }
            Some(found) if self.mode.is_some_and(|mode| mode != found.mode() & 0o7777) => {
                format!("Its mode is {}.", Mode(found.mode() & 0o7777))
            }
            Some(_) => match self.as_owner(|| self.other_owner())? {
                Some(message) => message,
                None => return file::unless_rejected(self.cx, &self.path, Finding::pass("It is as declared.")),
            },
        };
        let cached = fs::read(&self.cached())?.filter(|content| text::sha256(content) == self.source.sha256);
        let fix = match cached {
            Some(content) if found.is_none_or(|found| found.len() <= fs::MAX_FILE_SIZE) => {
                let want = Desired::File { content: content.into(), mode: self.mode };
                let edit = Edit { owner: self.owner, ..Edit::declared(&self.path, want, &self.cx.launch.actor) };
                Fix::safe(format!("write {} as it was downloaded", self.cx.show(&self.path)), [edit])
            }
            _ => self.fix(),
        };
        Ok(Finding::fail(message).fix(fix))
    }

    /// Fills a path on the same file system, and then swaps it in.
    fn place(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let path = fs::real_path(&self.path)?;
        let dir = fs::dir_of(&path);
        let missing = fs::missing_dirs(dir)?;
        let existing = missing.first().map_or(dir, |first| fs::dir_of(first));
        let staging = existing.join(fs::staging_path(&path, &self.cx.state).file_name().unwrap_or_default());
        fs::remove_tree(&staging)?;
        let placed = fill(&staging).and_then(|()| {
            let env = self.cx.own_env.with_system_path();
            Command::new("sync", &env).arg("-f").arg(&staging).timeout(Duration::from_secs(600)).run()?.success()?;
            fs::create_open_dir(dir)?;
            if fs::metadata(&path)?.is_some_and(|old| !old.is_dir()) || fs::exists(&path.join(MARKER_FILE))? {
                fs::rename(&path, &free_name_beside(&path)?)?;
            }
            fs::rename(&staging, &path)?;
            // As for an edit, new folders on the way go to the owner who has the nearest one that existed.
            let nearest = Owner::of(&fs::stat(existing)?);
            if let Some(owner) = self.owner.filter(|owner| owner.uid == nearest.uid) {
                let maker = nix::unistd::geteuid().as_raw();
                missing.iter().rev().try_for_each(|dir| fs::hand_over_dir(dir, maker, owner, 0o755))?;
            }
            fs::sync_dir(dir)
        });
        placed.and(fs::remove_tree(&staging))
    }

    fn give(&self, staging: &Path) -> Result<()> {
        let Some(owner) = self.owner else { return Ok(()) };
        fs::give_tree(staging, owner)?;
        // Each pass would otherwise replace it once more.
        if Owner::at(staging)? != Some(owner) {
            bail!("its file system keeps no owners");
        }
        Ok(())
    }

    fn keep_file(&self, mut content: File) -> Result<()> {
        let old = self.as_owner(|| fs::metadata(&self.path))?;
        if content.metadata().iter().chain(&old).all(|found| found.len() <= fs::MAX_FILE_SIZE) {
            let cached = self.cached();
            let mut bytes = Vec::new();
            fs::attempt("read", "a read", &cached, || content.read_to_end(&mut bytes))?;
            fs::create_private_dir(fs::dir_of(&cached))?;
            return fs::replace(&cached, &bytes, Some(0o600));
        }
        let mode = Permissions::from_mode(self.mode.or(old.map(|old| old.mode() & 0o7777)).unwrap_or(0o644));
        self.as_owner(|| {
            self.place(|staging| {
                let mut file = fs::create_new(staging, 0o600)?;
                self.give(staging)?;
                fs::attempt("set the mode of", "a mode change", staging, || file.set_permissions(mode))?;
                fs::copy(&mut content, &mut file, staging).map(drop)
            })
        })
    }

    fn perform(&self) -> Result<()> {
        let tally = progress::Tally::new(format!("downloading {},", self.path.display()));
        let content = self.source.fetch(self.cx, &tally)?;
        let Some(strip) = self.unpack else { return self.keep_file(content) };
        progress::say(format!("unpacking {}", self.path.display()));
        self.as_owner(|| {
            self.place(|staging| {
                archive::unpack(content, staging, strip)?;
                // The write would follow a symlink of that name.
                if fs::list(staging)?.iter().any(|entry| entry.ends_with(MARKER_FILE)) {
                    bail!("the archive holds a {MARKER_FILE}");
                }
                contents::record(staging)?;
                fs::replace(&staging.join(MARKER_FILE), self.label().as_bytes(), Some(0o644))?;
                self.give(staging)
            })
        })
    }
}

/// Where to keep what a download replaces. The journal has no copy of it, so no earlier one is removed.
fn free_name_beside(path: &Path) -> Result<PathBuf> {
    let taken = fs::list(fs::dir_of(path))?;
    let first = path.with_added_extension("preflight-old");
    let later = (2..).map(|number| first.with_added_extension(number.to_string()));
    Ok([first.clone()].into_iter().chain(later).find(|name| !taken.contains(name)).expect("the numbers never end"))
}
