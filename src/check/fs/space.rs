//! A file system is short of blocks or inodes.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use nix::sys::statvfs::statvfs;

use crate::{
    Result,
    agent::Transport,
    check::{Context, Outcome, Probe, docker},
    host::fs::{self, device},
    text,
};

const ID: &str = "fs.space";

/// Below these, not even a transcript and a commit fit.
const FULL: Room = Room { bytes: ByteSize::mib(4), inodes: Some(64) };

const BROWSERS: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "firefox"];

#[derive(Clone, Copy)]
struct Room {
    bytes: ByteSize,
    /// `None` where there is no fixed number of them, as on btrfs.
    inodes: Option<u64>,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |folder: &'static Path, keys: Vec<_>| Probe::new(cx.show(folder), move || observe(cx, folder, &keys));
    let workspace = device(&cx.launch.workspace);
    let others = [cx.launch.temp_folder(), cx.launch.user.home.clone()].map(|folder| device(&folder));
    let keys = |folder: &Path| match device(folder) {
        found if found == workspace && others.contains(&found) => vec!["workspace", "other"],
        found if found == workspace => vec!["workspace"],
        _ => vec!["other"],
    };
    let mut probes: Vec<_> = super::places(cx)?.iter().map(|folder| probe(folder, keys(folder))).collect();
    if cx.profile.stated::<ByteSize>(ID, "shm")?.is_some() || uses_browser(cx) {
        probes.push(probe(Path::new("/dev/shm"), vec!["shm"]));
    }
    if cx.profile.stated::<ByteSize>(ID, "docker")?.is_some() {
        let observe = || match docker::store(cx)? {
            Some(store) => observe(cx, &store, &["docker"]),
            None => Ok(Outcome::skip("The daemon's store is not on this host.")),
        };
        probes.push(Probe::new("Docker's store", observe).explained_by_any("docker.daemon"));
    }
    Ok(probes)
}

/// Little else needs more shared memory than the 64 MiB that Docker gives.
fn uses_browser(cx: &Context) -> bool {
    let drives_one =
        |word: &String| ["playwright", "puppeteer", "chrome", "browser"].iter().any(|name| word.contains(name));
    let served = cx.servers().any(|(_, server)| match &server.transport {
        Transport::Stdio { command, args, .. } => drives_one(command) || args.iter().any(drives_one),
        _ => false,
    });
    served || BROWSERS.iter().any(|browser| cx.profile.programs.contains_key(*browser))
}

/// `keys` are the settings that say how much the folder needs.
fn observe(cx: &Context, folder: &Path, keys: &[&str]) -> Result<Outcome> {
    // Docker's store may be closed to us, but the folder that holds it is not.
    let standing: PathBuf = folder.ancestors().find(|folder| fs::is_visible(folder)).unwrap_or(folder).into();
    let found = fs::attempt("measure", "a look-up", &standing, || Ok(statvfs(&standing)?))?;
    if found.blocks() == 0 {
        return Ok(Outcome::pass("Its file system has no fixed size."));
    }
    let bytes = ByteSize(found.blocks_available().saturating_mul(found.fragment_size()));
    let free = Room { bytes, inodes: (found.files() > 0).then(|| found.files_available()) };
    let (mut wanted, mut needed) = (Room { inodes: cx.profile.setting(ID, "inodes")?, ..FULL }, FULL);
    needed.inodes = needed.inodes.max(cx.profile.stated(ID, "inodes")?);
    for key in keys {
        wanted.bytes = wanted.bytes.max(cx.profile.setting(ID, key)?);
        needed.bytes = needed.bytes.max(cx.profile.stated(ID, key)?.unwrap_or_default());
    }
    let advice = match keys {
        ["shm"] => "enlarge it, as with `docker run --shm-size=1g`".into(),
        ["docker"] => "see what `docker system df` lists, or move the daemon's data-root".into(),
        _ => format!(
            "free some room, or move it; to see what takes it: du -xhd1 {}",
            text::shell_word(&folder.to_string_lossy())
        ),
    };
    Ok(match (free.shortfall(needed), free.shortfall(wanted)) {
        (Some(short), _) => {
            Outcome::fail(format!("A run would meet \"No space left on device\": {short}.")).advice(advice)
        }
        (None, Some(short)) => Outcome::warn(format!("It could fill up during a run: {short}.")).advice(advice),
        (None, None) => Outcome::pass(format!("It has {} free.", free.bytes.display().si())),
    })
}

impl Room {
    fn shortfall(self, least: Self) -> Option<String> {
        let (free, least_bytes) = (self.bytes.display().si(), least.bytes.display().si());
        match self.inodes.zip(least.inodes) {
            _ if self.bytes < least.bytes => Some(format!("{free} is free, and there should be {least_bytes}")),
            Some((left, least)) if left < least => {
                Some(format!("{free} is free, but only {left} inodes, and there should be {least}"))
            }
            _ => None,
        }
    }
}
