//! `[packages.sources]`.
//!
//! One bad source makes every `apt-get update` fail, so a source is written only once apt has read its package list.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use crate::{
    Error, Result,
    change::{Change, Desired, Edit, Fix, Stage},
    check::{
        Cache, CheckId, Context, Finding, Probe, Status,
        apt::{database, inputs},
    },
    host::{
        Rights,
        apt::{config, key::Key},
        fs,
    },
    profile::{AptSource, Declaration},
    text,
};

/// The subject for the sources that are declared as plain files.
const PLAIN_LISTS: &str = "apt sources";

/// What this apply found when it tried each source: the text of its key, or why apt refused it.
static TRIALS: Mutex<BTreeMap<&str, Result<Option<String>>>> = Mutex::new(BTreeMap::new());

fn subject(name: &str) -> String {
    format!("source {name}")
}

/// Holds a probe's fix back until every source is in place, since another may have a package of the same name.
pub fn after_sources(cx: &Context, probe: Probe) -> Probe {
    let subjects = cx.profile.packages.sources.keys().map(|name| subject(name)).chain([PLAIN_LISTS.into()]);
    subjects.fold(after_files(cx, probe), |probe, subject| probe.after(CheckId::PACKAGE, subject))
}

fn after_files(cx: &Context, probe: Probe) -> Probe {
    let files = cx.profile.files.keys().filter(|path| config::is_config(path));
    files.fold(probe, |probe, path| probe.after(CheckId::FILE, cx.show(path)))
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let sources = &cx.profile.packages.sources;
    let has_plain_lists = cx.profile.files.keys().any(|path| config::is_source_list(path));
    if sources.is_empty() && !has_plain_lists {
        return Ok(Vec::new());
    }
    if database(cx)?.is_none() || cx.own_env.which("apt-get", Path::new("/")).is_none() {
        let finding = Finding::fail("This machine has no apt.").advice("leave the source out of its profile");
        return Ok(sources.keys().map(|name| Probe::judged(subject(name), finding.clone())).collect());
    }
    if sources.is_empty() {
        let observe = move || Ok(refusal(cx)?.unwrap_or_else(|| Finding::pass("apt accepts the declared lists.")));
        return Ok(vec![Probe::new(PLAIN_LISTS, observe)]);
    }
    Ok(sources.iter().map(|(name, source)| probe(cx, name, source)).collect())
}

fn probe(cx: &'static Context, name: &'static str, source: &'static AptSource) -> Probe {
    let prepared = inputs::list(cx, name, source).and_then(|list| inputs::key_download(cx, source).map(|_| list));
    let list = match prepared {
        Ok(list) => file_edit(cx, AptSource::list_path(name), list),
        Err(error) => return Probe::judged(subject(name), Finding::of_error(Status::Fail, error)),
    };
    let declared = DeclaredSource { cx, name, source, list: list.clone() };
    let probe = Probe::new(subject(name), move || declared.observe());
    let probe = probe.declares(Declaration::Path(AptSource::list_path(name)), [&list]);
    after_files(cx, Probe { part_of: Some(Declaration::Path(AptSource::key_path(name))), ..probe })
}

fn edit(cx: &Context, path: PathBuf, want: Desired) -> Edit {
    Edit::declared(inputs::on_machine(cx, path), want, &cx.launch.actor).at(Stage::Sources)
}

fn file_edit(cx: &Context, path: PathBuf, text: String) -> Edit {
    edit(cx, path, Desired::File { content: text.into_bytes().into(), mode: Some(0o644) })
}

/// A failure if apt would refuse the machine's lists together with the declared ones.
fn refusal(cx: &'static Context) -> Result<Option<Finding>> {
    static ANSWER: Cache<Result<Result<()>>> = Cache::new();
    let ask = || Ok(inputs::apt_with(cx, inputs::drafted(cx)?)?.read_sources());
    let Err(error) = cx.try_cached(&ANSWER, (), ask)? else { return Ok(None) };
    let finding = Finding::fail(format!("With these sources, every apt command fails.\n{error}"));
    // apt names the address that is configured twice, and not the files.
    let dir = cx.own_env.sysconf().join("apt");
    let mut others = fs::list(&dir.join("sources.list.d"))?;
    others.push(dir.join("sources.list"));
    others.retain(|path| {
        let list = fs::read_text(path).ok().flatten().unwrap_or_default();
        let is_declared =
            cx.profile.files.contains_key(path) || inputs::drafted(cx).is_ok_and(|it| it.contains_key(path));
        !is_declared && config::addresses(&list).any(|address| config::mentions(&error.message, address))
    });
    Ok(Some(match others.is_empty() {
        true => finding.advice("correct what apt names; one address and suite make one source, with one key"),
        false => {
            finding.advice(format!("remove the same source from {}", text::list(others.iter().map(|it| it.display()))))
        }
    }))
}

#[derive(Clone)]
struct DeclaredSource {
    cx: &'static Context,
    name: &'static str,
    source: &'static AptSource,
    list: Edit,
}

impl DeclaredSource {
    fn observe(self) -> Result<Finding> {
        if let Some(refusal) = refusal(self.cx)? {
            return Ok(refusal);
        }
        let key = self.known_key()?;
        let edits = self.edits(key.clone())?;
        let lacks_key = self.source.key.is_some() && key.is_none();
        let finding = if !fs::exists(&self.list.path)? {
            Finding::fail("apt does not have it.")
        } else if !self.cx.is_met(&self.list)? {
            Finding::fail(format!("{} is not as declared.", self.list.path.display()))
        } else if lacks_key || !self.cx.are_met(&edits)? {
            Finding::fail("Its key is not as declared.")
        } else {
            return Ok(Finding::pass("It is as declared."));
        };
        let trial = TRIALS.lock().get(self.name).cloned();
        Ok(match trial {
            Some(Ok(key)) => finding.fix(Fix::safe(format!("add the apt source {}", self.name), self.edits(key)?)),
            Some(Err(error)) => Finding::of_error(Status::Fail, explain(error)),
            None => {
                let (cx, summary) = (self.cx, format!("try the apt source {} at {}", self.name, self.source.url()));
                let mut fix = Fix::perform(summary, Stage::Sources, Rights::Caller, move || self.try_out());
                fix.summary += ", and add it";
                // These are for `plan` to show. An apply has the trial's result before it gets as far as their stage.
                fix.changes.extend(edits.into_iter().map(|edit| Change::Edit(edit.at(Stage::System))));
                finding.fix(super::apt::permitted(cx, fix))
            }
        })
    }

    /// The text of its key, if that can be told without a download.
    fn known_key(&self) -> Result<Option<String>> {
        let Some(download) = inputs::key_download(self.cx, self.source)? else { return Ok(self.source.key.clone()) };
        let found = fs::read(&inputs::on_machine(self.cx, AptSource::key_path(self.name)))?.unwrap_or_default();
        let expected = Key::parse(&found).ok().map(|key| inputs::downloaded_key(&key, &download));
        Ok(expected.filter(|expected| expected.as_bytes() == found))
    }

    fn edits(&self, key: Option<String>) -> Result<Vec<Edit>> {
        let Some(key) = key else { return Ok(vec![self.list.clone()]) };
        let path = AptSource::key_path(self.name);
        // `_apt` must get in, whatever root's umask.
        let dir = edit(self.cx, fs::dir_of(&path).into(), Desired::Dir { mode: Some(0o755) });
        let mut edits = if fs::exists(&dir.path)? { Vec::new() } else { vec![dir] };
        edits.extend([file_edit(self.cx, path, key), self.list.clone()]);
        Ok(edits)
    }

    fn try_out(&self) -> Result<()> {
        let cx = self.cx;
        let trial = inputs::key(cx, self.source).and_then(|key| {
            let mut files = inputs::drafted(cx)?.clone();
            files.insert(inputs::on_machine(cx, AptSource::key_path(self.name)), key.clone().map(String::into_bytes));
            let mut apt = inputs::apt_with(cx, &files)?;
            apt.lend_authorities()?;
            apt.try_source(self.list.path.file_name().unwrap_or_default())?;
            Ok(key)
        });
        TRIALS.lock().insert(self.name, trial.clone());
        trial.map(drop)
    }
}

fn explain(error: Error) -> Error {
    // gpgv's words, and those of sqv in apt 3.
    let is_of_key = ["NO_PUBKEY", "EXPKEYSIG", "REVKEYSIG", "Missing key"].iter().any(|it| error.message.contains(it));
    let (cause, hint) = match is_of_key {
        true => ("its signature does not fit the declared key", "give its publisher's present key as `key`"),
        false => ("it cannot be read", "correct its `url`, `suite` and `components`, or apply again when it answers"),
    };
    let message = format!("{cause}, so the machine's sources were left as they were.\n{error}");
    Error::new(message).hint(error.hint.unwrap_or(hint.into()))
}
