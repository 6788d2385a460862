//! A file system is short of blocks or inodes.

use std::path::Path;

use bytesize::ByteSize;
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::{
    Result,
    agent::Transport,
    check::{
        CheckId, Context, Excuse, Finding, Probe, docker,
        settings::fs_space::{DOCKER, INODES, OTHER, SHM, WORKSPACE},
    },
    host::fs::{self, device},
    profile::CheckSetting,
    text,
};

/// Below these, not even a transcript and a commit fit.
const FULL: Space = Space { bytes: ByteSize::mib(4), inodes: Some(64) };

const BROWSERS: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "firefox"];

#[derive(Clone, Copy)]
struct Space {
    bytes: ByteSize,
    /// `None` where there is no fixed number of them, as on btrfs.
    inodes: Option<u64>,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let workspace = device(&cx.launch.workspace);
    let others = [cx.launch.temp_dir(), cx.launch.user.home.clone()].map(|dir| device(&dir));
    let mut probes = Vec::new();
    for dir in super::sampled_dirs(cx)? {
        let sizes: &[_] = match device(dir) {
            found if found == workspace && others.contains(&found) => &[WORKSPACE, OTHER],
            found if found == workspace => &[WORKSPACE],
            _ => &[OTHER],
        };
        let word = text::shell_word(dir);
        let advice = format!("free some room, or move it; to see what takes it: du -xhd1 {word}");
        probes.push(Probe::new(cx.show(dir), move || observe(cx, dir, sizes, &advice)));
    }
    let mut measured: Vec<_> = super::sampled_dirs(cx)?.iter().map(|dir| device(dir)).collect();
    for output in &cx.options.outputs {
        let found = output.ancestors().find_map(device);
        if !measured.contains(&found) {
            measured.push(found);
            let advice = "free some room, or send the run's traces and output elsewhere";
            probes.push(Probe::new(cx.show(output), move || observe(cx, output, &[OTHER], advice)));
        }
    }
    if cx.profile.states(&SHM) || uses_browser(cx) {
        let shm = Path::new("/dev/shm");
        let advice = "enlarge it, as with `docker run --shm-size=1g`";
        probes.push(Probe::new(cx.show(shm), || observe(cx, shm, &[SHM], advice)));
    }
    if cx.profile.states(&DOCKER) {
        let advice = "see what `docker system df` lists, or move the daemon's data-root";
        let observe = || match docker::store(cx)? {
            Some(store) => observe(cx, &store, &[DOCKER], advice),
            None => Ok(Finding::skip("The daemon's store is not on this host.")),
        };
        probes.push(Probe::new("Docker's store", observe).explained_by_any(CheckId::DOCKER_DAEMON));
    }
    Ok(probes)
}

/// Returns a failure if a mount that an agent writes to is full. A rehearsal, which writes to memory, would not notice.
/// The file systems that the probes measure are left to them.
pub fn if_full(cx: &Context, point: &Path) -> Option<Finding> {
    let is_measured = super::sampled_dirs(cx).ok()?.iter().any(|dir| device(dir) == device(point));
    let is_read_only = || statvfs(point).is_ok_and(|found| found.flags().contains(FsFlags::ST_RDONLY));
    let advice = "free some room there, since the agent or one of its hooks writes to it";
    let finding = if is_measured { None } else { observe(cx, point, &[], advice).ok() }?;
    (finding.status.blocks() && !is_read_only()).then(|| finding.of(CheckId::FS_SPACE, cx.show(point)))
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

/// `sizes` are the settings that say how much the directory needs.
fn observe(cx: &Context, dir: &Path, sizes: &[CheckSetting<ByteSize>], advice: &str) -> Result<Finding> {
    // Docker's store may be closed to us, but the directory that holds it is not.
    let visible = dir.ancestors().find(|dir| fs::is_visible(dir)).unwrap_or(dir);
    let found = fs::attempt("measure", "a look-up", visible, || Ok(statvfs(visible)?))?;
    if found.blocks() == 0 {
        return Ok(Finding::pass("Its file system has no fixed size."));
    }
    let bytes = ByteSize(found.blocks_available().saturating_mul(found.fragment_size()));
    let free = Space { bytes, inodes: (found.files() > 0).then(|| found.files_available()) };
    let mut wanted = Space { inodes: Some(cx.profile.setting(&INODES)?), ..FULL };
    let mut needed = Space { inodes: FULL.inodes.max(cx.profile.stated(&INODES)?), ..FULL };
    for size in sizes {
        wanted.bytes = wanted.bytes.max(cx.profile.setting(size)?);
        needed.bytes = needed.bytes.max(cx.profile.stated(size)?.unwrap_or_default());
    }
    Ok(match (free.shortfall(needed), free.shortfall(wanted)) {
        (Some(short), _) => Finding::fail(format!("A run would meet \"No space left on device\": {short}."))
            .advice(advice)
            .excusable(Excuse::Machine),
        (None, Some(short)) => Finding::warn(format!("It could fill up during a run: {short}.")).advice(advice),
        (None, None) => Finding::pass(format!("It has {} free.", free.bytes.display().si())),
    })
}

impl Space {
    fn shortfall(self, least: Self) -> Option<String> {
        let free = self.bytes.display().si();
        match self.inodes.zip(least.inodes) {
            _ if self.bytes < least.bytes => {
                Some(format!("{free} is free, and there should be {}", least.bytes.display().si()))
            }
            Some((left, least)) if left < least => {
                Some(format!("{free} is free, but only {left} inodes, and there should be {least}"))
            }
            _ => None,
        }
    }
}
