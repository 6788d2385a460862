//! Which parts of a profile the run's user may see, and the findings that stand for the rest.

use std::path::{Path, PathBuf};

use super::{Engine, Inspection};
use crate::{
    Result,
    agent::Launch,
    change::SecretFilter,
    check::{CheckId, Finding, Status, apt::install::unserved_packages, service::running_subject},
    host::{
        Rights,
        fs::{self, Owner},
    },
    profile::{
        Copied, File, LOCK_FILE, Packages, Pins, Profile, Resolved, SecretSource, Unmet, UserCopy, Withheld,
        stored_secret_path,
    },
};

/// The largest file or folder whose content goes into a user's copy, which each of their commands reads.
const MAX_CONTENT_BYTES: usize = 256 << 10;

impl Engine {
    /// Returns the profile as the run's user may see it. It has the hash of the whole, so that their receipts agree with
    /// root's. A table is in it only if it is named here, so that a new one is root's until somebody says otherwise.
    pub(super) fn for_user(&self, launch: &Launch, secrets: &SecretFilter) -> Result<Resolved> {
        let whole = self.profile;
        let user = &launch.user;
        let mut profile = Profile {
            disposable: whole.disposable,
            run: whole.run.clone(),
            env: whole.env.clone(),
            git: whole.git.clone(),
            mcp: whole.mcp.clone(),
            programs: whole.programs.clone(),
            tools: whole.tools.clone(),
            packages: Packages {
                apt: whole.packages.apt.clone(),
                npm: whole.packages.npm.clone(),
                ..Packages::default()
            },
            repos: whole.repos.clone(),
            provider: whole.provider.clone(),
            quota: whole.quota.clone(),
            scorer: whole.scorer.clone(),
            checks: whole.checks.clone(),
            ..whole.agents_alone()
        };
        let mut findings = Vec::new();
        for name in whole.secrets.keys() {
            profile.secrets.insert(name.clone(), SecretSource::File(stored_secret_path(&user.home, name)));
        }
        for (declared, dir) in &whole.dirs {
            let path = user.expand(declared);
            if launch.actor.rights_at(&path) == Rights::User || launch.actor.act(|| fs::metadata(&path)).is_ok() {
                profile.dirs.insert(declared.clone(), dir.clone());
            } else {
                findings.push((CheckId::DIR, user.shorten(&path)));
            }
        }
        for (declared, file) in whole.files.iter().filter(|(_, file)| matches!(file.copied, None | Some(Copied::Top))) {
            // A folder that is a `source` has one finding, so the user gets all of it or none.
            let members =
                if file.copied.is_some() { whole.copied_into(declared).collect() } else { vec![(declared, file)] };
            let size: usize = members.iter().filter_map(|(_, file)| Some(file.content.as_ref()?.bytes.len())).sum();
            let is_open =
                |(declared, file): &(&PathBuf, &File)| is_open(whole, launch, &user.expand(declared), file, secrets);
            if size > MAX_CONTENT_BYTES || !members.iter().all(is_open) {
                findings.push((CheckId::FILE, user.shorten(&user.expand(declared))));
                continue;
            }
            for (declared, file) in members {
                let secret = file.secret.as_ref().map(|_| SecretSource::File(user.expand(declared)));
                profile.files.insert(declared.clone(), File { template: None, secret, ..file.clone() });
            }
        }
        for (name, command) in &whole.commands {
            if command.is_roots() {
                findings.push((CheckId::COMMAND, name.clone()));
                continue;
            }
            let mut command = command.clone();
            if let Some(after) = &mut command.after {
                after.retain(|name| whole.commands.get(name).is_some_and(|earlier| !earlier.is_roots()));
            }
            profile.commands.insert(name.clone(), command);
        }
        findings.extend(whole.users.keys().map(|name| (CheckId::USER, format!("users.{name}"))));
        findings.extend(whole.services.keys().map(|name| (CheckId::SERVICE, name.clone())));
        // Only root's state says that a pin was given up, and only the whole profile can be compared with the lock.
        let unserved = unserved_packages(&self.state).into_iter().filter(|name| whole.packages.apt.contains(name));
        let sources = whole.packages.sources.keys().map(|name| format!("source {name}"));
        let lock = self.pins.map(|_| LOCK_FILE.into());
        let packages = unserved.chain(sources).chain(whole.packages.deb.keys().cloned()).chain(lock);
        findings.extend(packages.map(|subject| (CheckId::PACKAGE, subject)));
        let pins = self.pins.cloned().map(|Pins { mut apt, npm, repos, tools, .. }| {
            for pins in apt.values_mut() {
                pins.versions.retain(|name, _| !whole.packages.deb.contains_key(name));
            }
            Pins { apt, npm, repos, tools, ..Pins::default() }
        });
        let stale_lock = match self.resolved.commits.iter().any(|import| import.unpinned_at.is_some()) {
            true => Some("does not pin an import from git".into()),
            false => self.stale_lock().unwrap_or_else(|error| Some(format!("could not be compared: {error}"))),
        };
        Ok(Resolved {
            name: self.resolved.name.clone(),
            origin: UserCopy::path(&self.env, &user.name).display().to_string(),
            hash: self.resolved.hash.clone(),
            profile,
            pins,
            withheld: Some(Withheld { findings, stale_lock, unmet: Vec::new() }),
            ..Resolved::default()
        })
    }

    /// Lists those of the `withheld` findings that root has not seen to pass. There is no `inspection` while an apply is
    /// at work. For a check that is not selected, the `last` copy's answer stands.
    pub(super) fn unmet_among(
        &self,
        withheld: &Withheld,
        inspection: Option<&Inspection>,
        last: &Withheld,
    ) -> Vec<(CheckId, String, Unmet)> {
        let judge = |finding @ (id, subject): &(CheckId, String)| {
            if !self.selects(*id) {
                return if last.findings.contains(finding) { last.unmet(*id, subject) } else { Some(Unmet::Unchecked) };
            }
            let Some(inspection) = inspection.filter(|it| !it.cut_short) else { return Some(Unmet::Unfinished) };
            let subjects = roots_subjects(*id, subject);
            // A skip among these is one that waits for another failure, which the user may not see.
            let unmet = inspection.unmet().map(|result| &result.finding);
            let mut failures = unmet.filter(|it| it.status.blocks() || it.status == Status::Skip);
            failures.any(|it| it.id == *id && subjects.contains(&it.subject)).then_some(Unmet::Failed)
        };
        withheld.findings.iter().filter_map(|it| Some((it.0, it.1.clone(), judge(it)?))).collect()
    }

    /// Under a user's copy of root's profile, stands in for each finding that only root can make: with a skip if it
    /// passed for root, and otherwise with a finding that blocks.
    pub(super) fn leave_to_root(&self, inspection: &mut Inspection) {
        let Some(withheld) = &self.resolved.withheld else { return };
        for (id, subject) in withheld.findings.iter().filter(|(id, _)| self.selects(*id)) {
            let blocking = |status: Status, reason: &str| {
                Finding::new(status.at(self.profile.level(*id)), format!("Only root can check it, and {reason}."))
                    .advice("have root run `preflight apply`, which says more")
            };
            let finding = match withheld.unmet(*id, subject) {
                None => Finding::skip("Root checks it, and this user cannot."),
                Some(Unmet::Failed) => blocking(Status::Fail, "it failed at root's last apply or rollback"),
                Some(Unmet::Unfinished) => blocking(Status::Unknown, "root's last apply has not finished"),
                Some(Unmet::Unchecked) => blocking(Status::Unknown, "root's applies have left it out"),
            };
            let finding = finding.of(*id, subject);
            match inspection.results.iter_mut().find(|it| it.finding.id == *id && it.finding.subject == *subject) {
                Some(result) => result.finding = finding,
                None => inspection.results.push(finding.into()),
            }
        }
    }
}

/// The subjects of root's own findings, for which one withheld finding stands.
fn roots_subjects(id: CheckId, subject: &str) -> Vec<String> {
    match subject.strip_prefix("users.") {
        Some(name) if id == CheckId::USER => vec![name.into(), format!("{name} groups"), format!("{name} keys")],
        _ if id == CheckId::SERVICE => vec![subject.into(), running_subject(subject)],
        _ => vec![subject.into()],
    }
}

/// Whether the user can check a file, and its declaration tells them no more than they may read at `path`.
fn is_open(profile: &Profile, launch: &Launch, path: &Path, file: &File, secrets: &SecretFilter) -> bool {
    let is_users = |owner: &str| Owner::named(owner).is_ok_and(|owner| owner.uid == launch.user.uid);
    let has_no_other_owner = profile.owner_at(path, &launch.user).is_none_or(is_users);
    let is_theirs = has_no_other_owner && launch.actor.rights_at(path) == Rights::User;
    let read = || launch.actor.act(|| fs::read(path)).ok().flatten();
    match file {
        // Root fetches a URL, which may hold a token. What still has a `source` has lost its content.
        File { url: Some(_), .. } | File { source: Some(_), .. } => false,
        // They are meant to read it, so it is theirs to find that they cannot.
        File { secret: Some(_), .. } => has_no_other_owner,
        File { content: Some(content), .. } => {
            !secrets.any_in(&content.bytes) && (is_theirs || read().is_some_and(|found| found == *content.bytes))
        }
        File { lines: Some(lines), .. } => {
            let has_all = |found: Vec<u8>| {
                let found = String::from_utf8_lossy(&found);
                lines.iter().all(|line| found.lines().any(|found| found == line))
            };
            !secrets.any_in(lines.join("\n").as_bytes()) && (is_theirs || read().is_some_and(has_all))
        }
        // A symlink, or a directory of a copied folder.
        _ => launch.actor.act(|| fs::metadata(path)).is_ok(),
    }
}
