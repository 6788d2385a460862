//! Chooses the commit of each import from git, and gets its files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use parking_lot::Mutex;

use super::{
    LOCK_FILE, LoadOptions,
    import::{GitImport, ImportedCommit},
};
use crate::{
    Error, Result,
    host::{
        Env,
        checkouts::{self, Checkouts},
        progress,
    },
    text,
};

/// What each origin has answered, by `URL@REV`. A profile may be loaded once for each host, and all must get one commit.
static ANSWERS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub struct Commits<'a> {
    options: &'a LoadOptions,
    /// It is opened for the first import that needs it.
    cache: Option<Checkouts>,
    /// By `URL@REV`, with the place that first imported it.
    chosen: BTreeMap<String, (ImportedCommit, String)>,
    /// The `URL@REV`s that two imports pin differently.
    pub disputed: BTreeSet<String>,
}

impl<'a> Commits<'a> {
    /// The pins of those in `disputed` are ignored.
    pub fn new(options: &'a LoadOptions, disputed: BTreeSet<String>) -> Self {
        Self { options, cache: None, chosen: BTreeMap::new(), disputed }
    }

    pub fn chosen(&self) -> Vec<ImportedCommit> {
        self.chosen.values().map(|(commit, _)| commit.clone()).collect()
    }

    /// Returns the folder that holds the files of the import's commit. `place` says where it is imported.
    pub fn check_out(
        &mut self,
        import: &GitImport,
        pin: Option<String>,
        run_user: Option<&str>,
        place: &dyn Fn() -> String,
    ) -> Result<PathBuf> {
        let (url, label, offline) = (&import.git, import.label(), self.options.offline);
        let is_moved = self.options.updates(url) || self.disputed.contains(&label);
        let pin = import.own_commit().or(pin.filter(|_| !is_moved));
        if pin.is_none() && self.options.locked {
            return Err(ImportedCommit::refusal());
        }
        let env = Env::current();
        let not_fetched = || Error::new("it has not been fetched to this machine").hint("leave out --offline");
        if offline && self.options.update.is_some() && pin.is_none() {
            return Err(Error::new("pinning it means asking its origin").hint("leave out --offline"));
        } else if offline && !Checkouts::exist(&env.state_dir()) {
            return Err(not_fetched());
        }
        let cache = match &mut self.cache {
            Some(cache) => cache,
            none => none.insert(Checkouts::open(&env.state_dir())?),
        };
        let git = || checkouts::git(&env, run_user);
        let last = || cache.last_commit(url, import.rev_or_head());
        let answer = ANSWERS.lock().get(&label).cloned();
        let commit = match (&pin, answer) {
            (Some(commit), _) => commit.clone(),
            (None, Some(commit)) => commit,
            (None, None) if offline => last()?.ok_or_else(not_fetched)?,
            (None, None) => {
                progress::say(format!("asking {url}"));
                let commit = git()?.resolve(url, import.rev.as_deref()).map_err(|error| match last() {
                    Ok(Some(_)) if error.hint.is_none() => {
                        error.hint("--offline uses the commit that was fetched last")
                    }
                    _ => error,
                })?;
                ANSWERS.lock().insert(label.clone(), commit.clone());
                commit
            }
        };

        let unpinned_at = pin.is_none().then(place);
        let imported =
            ImportedCommit { url: url.clone(), rev: import.rev.clone(), commit: commit.clone(), unpinned_at };
        let (first, first_place) = self.chosen.entry(label.clone()).or_insert_with(|| (imported, place()));
        if first.commit != commit {
            self.disputed.insert(label);
            let message = format!("it is commit {commit:.12} here, and {:.12} at {first_place}", first.commit);
            let hint = format!("pin one for both: preflight lock --update {}", text::shell_word(url));
            return Err(Error::new(message).hint(hint));
        }

        let folder = match cache.find(url, &commit)? {
            Some(folder) => folder,
            None if offline => return Err(not_fetched()),
            None => {
                progress::say(format!("fetching {url}"));
                cache.fetch(&git()?, url, &commit)?
            }
        };
        if pin.is_none() {
            cache.remember(url, import.rev_or_head(), &commit)?;
        }
        Ok(folder)
    }
}

impl ImportedCommit {
    /// What `--locked` says of an import that has no pin.
    pub fn refusal() -> Error {
        Error::new(format!("--locked was given, and {LOCK_FILE} does not pin it"))
            .hint("run `preflight lock`, with the same -p and -H")
    }
}
