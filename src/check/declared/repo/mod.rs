//! `[repos]`. A clone is moved only when that can lose nothing and surprise nobody.

mod known_hosts;
mod local_work;
mod submodules;

use std::path::PathBuf;

use git2::Repository;

use crate::{
    Result, bail,
    change::{Fix, Stage},
    check::{Context, Finding, Probe, Status},
    host::{
        Actor, Rights,
        clone::{self, Cloner},
        fs, watch,
    },
    profile::Repo,
    text::shell_word,
};

const PUT_ASIDE: &str = "push, stash or remove that work, and apply again";

#[derive(Clone)]
struct DeclaredRepo {
    cx: &'static Context,
    path: PathBuf,
    repo: &'static Repo,
    pin: Option<&'static str>,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |(declared, repo): (&PathBuf, &'static Repo)| {
        let pin = cx.pins.and_then(|pins| pins.of_repo(declared, repo)).map(|pin| pin.commit.as_str());
        let wanted = DeclaredRepo { cx, path: cx.launch.user.expand(declared), repo, pin };
        let path = wanted.path.clone();
        let observe = move || cx.launch.actor.act(|| wanted.observe());
        super::after_enclosing(cx, &path, Probe::new(cx.show(&path), observe))
    };
    Ok(cx.profile.repos.iter().map(probe).chain(known_hosts::probe(cx)).collect())
}

impl DeclaredRepo {
    fn observe(&self) -> Result<Finding> {
        let path = &self.path;
        let url = self.repo.url();
        let shown = self.cx.show(path);
        if !fs::exists(&path.join(".git"))? {
            if fs::metadata(path)?.is_some_and(|found| !found.is_dir()) || !clone::is_vacant(path)? {
                return Ok(Finding::fail("Something that is not a clone is there.").advice("move it out of the way"));
            }
            let fix = self.fix(format!("clone {url} into {shown}"), Self::clone_anew);
            return Ok(Finding::fail("It has not been cloned.").fix(self.cx.if_online(fix)));
        }
        let repository = clone::open(path)?;
        let origin = watch::on("a read", path, || repository.config()?.get_string("remote.origin.url"));
        let plain = |url: &str| url.trim_end_matches('/').trim_end_matches(".git").to_owned();
        Ok(match origin {
            Ok(origin) if plain(&origin) == plain(url) => match self.judge(&repository)? {
                finding if finding.status == Status::Pass && self.repo.wants_submodules() => {
                    submodules::problem(self)?.unwrap_or(finding)
                }
                finding => finding,
            },
            Ok(origin) => Finding::fail(format!("Its origin is {origin}."))
                .fix(self.fix(format!("make {url} the origin of {shown}"), Self::set_origin).disposable()),
            Err(_) => {
                Finding::fail("Its origin is not set.").advice(format!("git remote add origin {}", shell_word(url)))
            }
        })
    }

    fn judge(&self, repository: &Repository) -> Result<Finding> {
        let commit = |name: &str| {
            watch::on("a read", &self.path, || Some(repository.revparse_single(name).ok()?.peel_to_commit().ok()?.id()))
        };
        let head = commit("HEAD");
        let at = head.map_or("no commit".into(), |head| format!("{:.12}", head.to_string()));
        let pass = Finding::pass(format!("It is at {at}."));
        let Some(revision) = self.pin.or(self.repo.rev.as_deref()) else { return Ok(pass) };
        // There is no target if the revision has not been fetched.
        let (target, name) =
            clone::ref_candidates(revision).into_iter().find_map(|name| Some((commit(&name)?, name))).unzip();
        // For a branch of the origin, the target is wherever that was last seen.
        let follows_branch = name == Some(clone::origin_branch(revision));
        let on_top = || {
            let descends = |(head, target)| repository.graph_descendant_of(head, target) == Ok(true);
            watch::on("a read", &self.path, || head.zip(target).is_some_and(descends))
        };
        if head.is_some() && (head == target || follows_branch && on_top()) {
            // Looking at every file costs more than the rest of a check, so only `--locked` does it.
            return Ok(match self.cx.options.locked && Cloner::new(&self.cx.launch.env).has_changes(&self.path)? {
                true => Finding::warn(format!("It is at {at}, with changes that are not committed.")).advice(PUT_ASIDE),
                false => pass,
            });
        }
        let wanted = match self.pin {
            Some(pin) => format!("the lock pins {pin:.12}"),
            None => format!("the profile wants {revision}"),
        };
        let Some(work) = local_work::find(&Cloner::new(&self.cx.launch.env), &self.path, repository)? else {
            let fix = self.fix(format!("check out {revision} in {}", self.cx.show(&self.path)), Self::update);
            return Ok(Finding::fail(format!("It is at {at}, and {wanted}.")).fix(self.cx.if_online(fix)));
        };
        // Work on top of the right commit, or on the right branch, is what a run leaves.
        let branch = watch::on("a read", &self.path, || Some(repository.head().ok()?.name_bytes().to_vec()));
        let on_branch = follows_branch && branch == Some(format!("refs/heads/{revision}").into_bytes());
        let certain = self.cx.options.locked || !(on_branch || on_top());
        Ok(Finding::fail_if(certain, format!("It is at {at}, and {wanted}. It has {work}, so it is left alone."))
            .advice(PUT_ASIDE))
    }

    /// Root only makes the directory. git has the run's environment, and so runs as its user.
    fn fix(&self, summary: String, step: fn(&Self, &Cloner) -> Result<()>) -> Fix {
        let wanted = self.clone();
        Fix::perform(summary, Stage::Clones, Rights::Caller, move || {
            if !wanted.cx.launch.user_exists {
                bail!("its user does not exist");
            }
            step(&wanted, &Cloner::for_declared(&wanted.cx.launch.env))
        })
    }

    fn update(&self, git: &Cloner) -> Result<()> {
        self.cx.launch.actor.act(|| git.update(&self.path, self.repo.rev.as_deref(), self.pin))
    }

    fn set_origin(&self, git: &Cloner) -> Result<()> {
        self.cx.launch.actor.act(|| git.set_origin(&self.path, self.repo.url()))
    }

    /// The clone is the run's user's, even in a directory where only root may put it.
    fn clone_anew(&self, git: &Cloner) -> Result<()> {
        let launch = self.cx.launch;
        let path = &self.path;
        let maker = self.cx.actor_at(path);
        let made = maker.act(|| {
            let real = fs::real_path(path)?;
            let made: Vec<_> = fs::missing_dirs(&real)?.into_iter().map(PathBuf::from).collect();
            fs::create_open_dir(&real)?;
            if maker == Actor::Caller && launch.actor != Actor::Caller && clone::is_vacant(&real)? {
                fs::give_dir(&real, launch.user.uid, launch.user.gid)?;
            }
            Ok(made)
        })?;
        let cloned = launch.actor.act(|| git.clone(self.repo.url(), path, self.repo.rev.as_deref(), self.pin));
        if cloned.is_err() {
            let _ = maker.act(|| made.iter().rev().try_for_each(|dir| fs::remove_dir(dir)));
        }
        cloned
    }
}
