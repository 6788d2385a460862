//! Symlinks and pruning, through a real journal in a scratch directory.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Desired, Draft, Edit, Node, Record, Secrets, StateRecords, fingerprint::Fingerprint, journal::Journal};
use crate::host::fs::staging_path;

/// A process that another test is starting holds this test's lock too, until it has reached exec.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

struct Host {
    top: PathBuf,
    journal: Journal,
    _scratch: tempfile::TempDir,
}

impl Host {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        Self { journal: Journal::under(&top.join("state")), top, _scratch: scratch }
    }

    fn link(&self, name: &str, target: &str) -> Edit {
        Edit::link(&self.top.join(name), Path::new(target))
    }

    fn file(&self, name: &str, content: &str, mode: Option<u32>) -> Edit {
        Edit::new(self.top.join(name), Desired::File { content: content.as_bytes().into(), mode })
    }

    fn target(&self, name: &str) -> Option<String> {
        Some(fs::read_link(self.top.join(name)).ok()?.display().to_string())
    }

    fn commit(&self, draft: &Draft) {
        let mut transaction = self.journal.begin(LOCK_TIMEOUT).unwrap();
        let records = transaction.records(draft).unwrap();
        transaction.commit(draft, records, StateRecords::default()).unwrap();
        transaction.finish().unwrap();
    }

    fn apply(&self, edit: &Edit) {
        let mut draft = Draft::default();
        draft.make(edit).unwrap();
        self.commit(&draft);
        assert_eq!(edit.is_met(), Ok(true));
    }

    fn records_after(&self, target: u32) -> Vec<Record> {
        let numbers = self.journal.numbers().unwrap().split_off(&(target + 1));
        let folded = if target == 0 { self.journal.whole_fold().unwrap().files } else { Vec::new() };
        folded
            .into_iter()
            .chain(numbers.into_iter().flat_map(|it| self.journal.generation(it).unwrap().files))
            .collect()
    }

    fn undone(&self, target: u32) -> Draft {
        let mut draft = Draft::default();
        self.records_after(target).iter().rev().for_each(|record| draft.undo(record, &self.journal).unwrap());
        draft
    }

    /// Returns what it left alone.
    fn roll_back(&self, target: u32) -> Vec<String> {
        let draft = self.undone(target);
        self.commit(&draft);
        draft.left_alone
    }
}

#[test]
fn a_link_is_made_moved_and_put_back_without_being_followed() {
    let host = Host::new();
    fs::create_dir(host.top.join("a")).unwrap();
    for target in ["../../a", "../../dangling", "../../a"] {
        let edit = host.link("store/current/me", target);
        assert_eq!(edit.is_met(), Ok(false));
        host.apply(&edit);
    }
    let diffs = host.undone(2).diffs(&Secrets::default()).unwrap();
    assert_eq!(diffs.iter().map(|it| &it.diff).collect::<Vec<_>>(), ["- ../../a\n+ ../../dangling\n"]);
    for (generation, target) in
        [(2, Some("../../dangling")), (1, Some("../../a")), (0, None), (2, Some("../../dangling"))]
    {
        assert_eq!(host.roll_back(generation), [""; 0]);
        assert_eq!(host.target("store/current/me").as_deref(), target);
        assert_eq!(host.top.join("store").exists(), target.is_some());
    }
    assert!(host.top.join("a").is_dir());
}

#[test]
fn a_link_replaces_no_file_or_folder() {
    let host = Host::new();
    fs::write(host.top.join("file"), "mine").unwrap();
    fs::create_dir(host.top.join("folder")).unwrap();
    for name in ["file", "folder"] {
        let error = Draft::default().make(&host.link(name, "x")).unwrap_err();
        assert!(error.message.contains(&format!("it is a {name}, and a symlink is wanted")), "{error}");
    }
}

#[test]
fn what_somebody_else_put_in_a_links_place_stays() {
    let host = Host::new();
    let path = host.top.join("link");
    host.apply(&host.link("link", "ours"));
    fs::remove_file(&path).unwrap();
    symlink("theirs", &path).unwrap();
    assert_eq!(host.roll_back(0), [format!("{} has been changed since", path.display())]);
    assert_eq!(host.target("link").unwrap(), "theirs");

    // A file that appears between the draft and the write is not replaced either.
    let mut draft = Draft::default();
    draft.make(&host.link("link", "ours")).unwrap();
    fs::remove_file(&path).unwrap();
    fs::write(&path, "theirs").unwrap();
    let mut transaction = host.journal.begin(LOCK_TIMEOUT).unwrap();
    let records = transaction.records(&draft).unwrap();
    assert!(transaction.commit(&draft, records, StateRecords::default()).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "theirs");
}

#[test]
fn a_link_that_was_staged_before_a_crash_is_cleared_away() {
    let host = Host::new();
    host.apply(&host.link("link", "a"));
    let state = host.top.join("state");
    fs::rename(state.join("generations/1.json"), state.join("generations/1.pending")).unwrap();
    let staged = staging_path(&host.top.join("link"), &state);
    fs::rename(host.top.join("link"), &staged).unwrap();
    drop(host.journal.begin(LOCK_TIMEOUT).unwrap());
    assert!(!staged.is_symlink());
    assert_eq!(host.undone(0).left_alone, [""; 0]);
}

#[test]
fn a_rollback_goes_between_a_link_and_the_file_or_folder_that_was_in_its_place() {
    for inner in ["name", "name/inner"] {
        let host = Host::new();
        fs::create_dir(host.top.join("elsewhere")).unwrap();
        fs::write(host.top.join("elsewhere/inner"), "theirs").unwrap();
        host.apply(&host.file(inner, "ours", None));
        host.roll_back(0);
        host.apply(&host.link("name", "elsewhere"));
        for generation in [1, 3, 4, 5] {
            assert_eq!(host.roll_back(generation), [""; 0], "{inner} {generation}");
            if [1, 4].contains(&generation) {
                assert_eq!(fs::read_to_string(host.top.join(inner)).unwrap(), "ours");
            }
            assert_eq!(host.target("name").is_some(), [3, 5].contains(&generation));
            assert_eq!(fs::read_to_string(host.top.join("elsewhere/inner")).unwrap(), "theirs");
        }
    }
}

/// Changes a file or a link at random: by an apply, by a rollback, or behind the journal's back.
fn step(host: &Host, random: &mut fastrand::Rng) {
    let value = ["a", "b", "c", "d"][random.usize(..4)];
    let (file, link) = (host.top.join("dir/file"), host.top.join("dir/link"));
    match random.u8(..12) {
        0..3 => host.apply(&host.file("dir/file", value, None)),
        3 => host.apply(&host.file("dir/file", value, Some([0o600, 0o644, 0o755][random.usize(..3)]))),
        4..7 => host.apply(&host.link("dir/link", value)),
        7 => {
            let targets: Vec<_> = host.journal.numbers().unwrap().into_iter().chain([0]).collect();
            host.roll_back(targets[random.usize(..targets.len())]);
        }
        // These fail while the folder is missing.
        8 => drop(fs::write(file, value)),
        9 => drop(fs::set_permissions(file, fs::Permissions::from_mode([0o600, 0o644][random.usize(..2)]))),
        10 => drop(fs::remove_file(if random.bool() { file } else { link })),
        _ => drop(fs::remove_file(&link).and_then(|()| symlink(value, &link))),
    }
}

#[test]
fn pruning_changes_the_result_of_no_rollback_and_keeps_each_link_that_one_brings_back() {
    for seed in 0..12 {
        let (mut random, host) = (fastrand::Rng::with_seed(seed), Host::new());
        // It has the same past, and is never pruned.
        let whole = Journal::under(&host.top.join("whole"));
        for _ in 0..3 {
            (0..8).for_each(|_| step(&host, &mut random));
            for dir in ["generations", "blobs"] {
                fs::create_dir_all(whole.state.join(dir)).unwrap();
                fs::set_permissions(whole.state.join(dir), fs::Permissions::from_mode(0o700)).unwrap();
                for file in crate::host::fs::list(&host.journal.state.join(dir)).unwrap() {
                    if super::prune::folded_through(&file).is_none() {
                        fs::copy(&file, whole.state.join(dir).join(file.file_name().unwrap())).unwrap();
                    }
                }
            }
            let plan = host.journal.plan_pruning(random.usize(1..4)).unwrap();
            host.journal.prune(&plan).unwrap();
            let unused = crate::host::stored::Blobs::under(&host.journal.state).all_but(&plan.blobs()).unwrap();
            unused.iter().for_each(|blob| fs::remove_file(blob).unwrap());
            assert_eq!(host.journal.newest(), whole.newest());

            for target in host.journal.numbers().unwrap().into_iter().chain([0]) {
                let mut expected = Draft::default();
                for number in (target + 1..=whole.newest().unwrap()).rev() {
                    let files = whole.generation(number).unwrap().files;
                    files.iter().rev().for_each(|record| expected.undo(record, &whole).unwrap());
                }
                let outcome = |draft: &Draft| -> BTreeMap<PathBuf, Fingerprint> {
                    draft.changed().map(|(path, entry)| (path.clone(), entry.new.fingerprint())).collect()
                };
                assert_eq!(outcome(&host.undone(target)), outcome(&expected), "seed {seed}, to {target}");
                for (path, entry) in expected.changed() {
                    if let Node::Link { target } = &entry.new {
                        assert!(plan.links().contains(&(path.clone(), target.clone())), "seed {seed}: {target:?}");
                    }
                }
            }
        }
    }
}
