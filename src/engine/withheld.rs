//! Which parts of a profile the run's user may see, and the skips that stand for the rest.

use std::path::Path;

use super::{Engine, Inspection};
use crate::{
    Result,
    agent::Launch,
    change::SecretFilter,
    check::{CheckId, Finding, apt::install::unserved_packages},
    host::{
        Rights,
        fs::{self, Owner},
    },
    profile::{
        Copied, File, LOCK_FILE, Packages, Pins, Profile, Resolved, SecretSource, UserCopy, Withheld,
        stored_secret_path,
    },
};

/// The largest file whose content goes into a user's copy, which each of their commands reads.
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
        // A folder that is a `source` has one finding, which is root's.
        for (declared, file) in whole.files.iter().filter(|(_, file)| matches!(file.copied, None | Some(Copied::Top))) {
            let path = user.expand(declared);
            let is_anothers = |owner: &str| Owner::named(owner).is_ok_and(|owner| owner.uid != user.uid);
            if file.secret.is_some() && whole.owner_at(&path, user).is_some_and(is_anothers) {
                findings.push((CheckId::FILE, user.shorten(&path)));
                continue;
            }
            match file_for_user(launch, &path, file, secrets) {
                Some(file) => drop(profile.files.insert(declared.clone(), file)),
                None => findings.push((CheckId::FILE, user.shorten(&path))),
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
            withheld: Some(Withheld { findings, stale_lock }),
            ..Resolved::default()
        })
    }

    /// Under a user's copy of root's profile, gives a skip for each finding that only root can make.
    pub(super) fn leave_to_root(&self, inspection: &mut Inspection) {
        let withheld = self.resolved.withheld.iter().flat_map(|withheld| &withheld.findings);
        for (id, subject) in withheld.filter(|(id, _)| self.selects(*id)) {
            let skip = Finding::skip("Root checks it, and this user cannot.").of(*id, subject);
            match inspection.results.iter_mut().find(|it| it.finding.id == *id && it.finding.subject == *subject) {
                Some(result) => result.finding = skip,
                None => inspection.results.push(skip.into()),
            }
        }
    }
}

/// Returns the declaration of a file, unless it would tell the user more than they can read at `path`. A URL always
/// might, since root fetches it.
fn file_for_user(launch: &Launch, path: &Path, file: &File, secrets: &SecretFilter) -> Option<File> {
    let is_theirs = launch.actor.rights_at(path) == Rights::User;
    if file.secret.is_some() {
        // They are meant to read it, so it is theirs to find that they cannot.
        return Some(File { secret: Some(SecretSource::File(path.into())), ..File::default() });
    }
    let content = file.content.as_ref().filter(|content| content.bytes.len() <= MAX_CONTENT_BYTES)?;
    let reads_it = || launch.actor.act(|| fs::read(path)).is_ok_and(|found| found.as_deref() == Some(&*content.bytes));
    if secrets.any_in(&content.bytes) || !(is_theirs || reads_it()) {
        return None;
    }
    Some(File { template: None, ..file.clone() })
}
