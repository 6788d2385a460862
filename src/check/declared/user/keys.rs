//! `users.NAME.authorized_keys`. Everything in the home is read and written with the rights of its own user.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    NO_PASSWORD, Named, administer,
    login::{self, Shadow},
};
use crate::{
    Result,
    change::{Desired, Edit, Fix, Format, Stage},
    check::{CheckId, Context, Finding, Probe},
    host::{Actor, Command, Env, Rights, fs},
    profile::{Account, Declaration, PublicKey},
    text::{self, shell_word},
};

/// sshd's `StrictModes` refuses the keys if the file, its folder or the home has one of these bits.
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// The key file of an account for which preflight can act.
#[derive(Clone, Copy)]
struct KeyFile {
    cx: &'static Context,
    named: &'static Named,
    account: &'static Account,
    actor: &'static Actor,
}

/// What keeps a key from logging in, as a sentence, and its fix.
type Fault = (String, Fix);

pub fn probe(cx: &'static Context, named: &'static Named, account: &'static Account) -> Option<Probe> {
    if account.authorized_keys.is_empty() {
        return None;
    }
    let subject = format!("{} keys", named.name);
    let Some(actor) = &named.actor else {
        let reason =
            if named.exists { "Only root can read another user's keys." } else { "Its user does not exist yet." };
        return Some(Probe::judged(subject, Finding::skip(reason)));
    };
    let file = KeyFile { cx, named, account, actor };
    let mut probe = Probe::new(subject, move || file.observe()).needs(CheckId::USER, named.name);
    for line in account.keys() {
        probe = probe.declares(Declaration::AuthorizedKey(named.name.into(), line.into()), [&file.edit(line)]);
    }
    Some(probe)
}

impl KeyFile {
    fn path(self) -> PathBuf {
        self.named.login_home.join(".ssh/authorized_keys")
    }

    fn edit(self, line: &str) -> Edit {
        Edit { rights: Rights::Of(self.actor), ..Edit::key(&self.path(), Format::LastLines, &[line], true) }
    }

    fn observe(self) -> Result<Finding> {
        let path = self.path();
        let mut faults = Vec::new();
        for place in path.ancestors().take(3) {
            faults.extend(self.actor.act(|| self.strict_modes(place))?);
        }
        faults.extend(self.missing_keys()?);
        let shadow = Shadow::of(&self.named.user.name)?;
        if matches!(shadow.password.as_str(), "!" | "!!" | "!*") {
            faults.push(self.unlock());
        }
        if !faults.is_empty() {
            let (messages, fixes): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
            return Ok(Finding::fail(messages.join("\n")).fix(Fix::all(fixes)));
        }
        if let Some(refusal) = login::refusal(self.named, self.account, &shadow)? {
            return Ok(refusal);
        }
        if let Some(number) = self.overriding_line()? {
            let message = format!("Line {number} has a declared key with other options, and sshd reads it first.");
            return Ok(Finding::warn(message).advice(format!("remove that line from {}", path.display())));
        }
        if shadow.password.starts_with('!') {
            return Ok(Finding::warn("Its password is locked, so an sshd without PAM refuses its keys too.").advice(
                format!("usermod --password '{NO_PASSWORD}' {}, which drops the password", self.named.user.name),
            ));
        }
        let keys = text::count(self.account.authorized_keys.len(), "declared key");
        Ok(Finding::pass(format!("{} has the {keys}.", path.display())))
    }

    /// What sshd would hold against the owner or the mode of the file, or of a folder above it.
    fn strict_modes(self, path: &Path) -> Result<Option<Fault>> {
        let user = &self.named.user;
        let (shown, rights) = (path.display(), Rights::Of(self.actor));
        let Some(found) = fs::metadata(path)? else { return Ok(None) };
        let is_open = found.mode() & WRITABLE_BY_OTHERS != 0;
        if found.uid() != user.uid && (found.uid() != 0 || is_open) {
            let message = format!("sshd refuses the keys, since another user may write to {shown}.");
            // It is the link that would change hands, and not what the user has made it lead to.
            return Ok(Some((message, Fix::advice(format!("chown -h {}: {}", user.name, shell_word(path))))));
        }
        if !is_open {
            return Ok(None);
        }
        let summary = format!("let only its owner write to {shown}");
        let fix = if found.is_dir() {
            let mode = Some(found.mode() & 0o7777 & !WRITABLE_BY_OTHERS);
            Fix::safe(summary, [Edit { rights, ..Edit::new(path, Desired::Dir { mode }) }])
        } else {
            // An edit of the mode would make the whole file ours, and only some of its lines are.
            let path = path.to_owned();
            let chmod = move || Command::new("chmod", &Env::default()).args(["go-w", "--"]).arg(&path).run()?.success();
            Fix::perform(summary, Stage::Files, rights, move || chmod().map(drop))
        };
        Ok(Some((format!("sshd refuses the keys, since others may write to {shown}."), fix)))
    }

    fn missing_keys(self) -> Result<Option<Fault>> {
        let mut edits = Vec::new();
        for edit in self.account.keys().map(|line| self.edit(line)) {
            if !self.cx.is_met(&edit)? {
                edits.push(edit);
            }
        }
        if edits.is_empty() {
            return Ok(None);
        }
        let path = self.path();
        let keys = text::count(edits.len(), "declared key");
        let dir = fs::dir_of(&path);
        let is_declared = self.cx.profile.dirs.keys().any(|declared| self.cx.launch.user.expand(declared) == dir);
        if !is_declared && !self.actor.act(|| fs::exists(dir))? {
            let private = Edit::new(dir, Desired::Dir { mode: Some(0o700) });
            edits.insert(0, Edit { rights: Rights::Of(self.actor), ..private });
        }
        Ok(Some((
            format!("{} lacks {keys}.", path.display()),
            Fix::safe(format!("add {keys} to {}", path.display()), edits),
        )))
    }

    fn unlock(self) -> Fault {
        let name = &self.named.user.name;
        let unlock = move || administer(self.cx, "usermod", &["--password", NO_PASSWORD, "--", name]);
        let summary = format!("unlock the account {name}, which still has no password");
        let message = "The account is locked, so an sshd without PAM refuses its keys.";
        (message.into(), Fix::perform(summary, Stage::Files, Rights::Caller, unlock))
    }

    /// The number of a line that gives a declared key other options, above the declared one. cloud-init leaves such a
    /// line for root, with a command that only prints a refusal.
    fn overriding_line(self) -> Result<Option<usize>> {
        let content = self.actor.act(|| fs::read(&self.path()))?.unwrap_or_default();
        let content = String::from_utf8_lossy(&content);
        let found: Vec<_> = content.lines().map(PublicKey::parse).collect();
        let declared: Vec<_> = self.account.keys().map(PublicKey::parse).collect();
        let first_with =
            |key: &PublicKey| found.iter().position(|it| it.as_ref().is_some_and(|it| it.base64 == key.base64));
        let mut firsts = declared.iter().flatten().filter_map(first_with);
        Ok(firsts.find(|&index| !declared.contains(&found[index])).map(|index| index + 1))
    }
}
