//! The repository belongs to another user, so git refuses it or cannot write to it.

use std::os::unix::fs::MetadataExt;

use nix::unistd::{AccessFlags, access};

use super::{git_dirs, has_git, in_repository, run_git, top};
use crate::{
    Result,
    change::{Edit, Fix, Format},
    check::{CheckId, Context, Finding, Probe},
    error::ErrorKind,
    host::{fs, git_dirs::GitDirs, watch},
    profile::Work,
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    if !in_repository(cx) || !has_git(cx) {
        return Ok(Vec::new());
    }
    let observe = || match git_dirs(cx) {
        Ok(_) if needs_sudo_uid(cx)? => refused(cx, true),
        Ok(_) if cx.profile.run.work == Some(Work::Read) => Ok(Finding::pass("git accepts the repository.")),
        Ok(repository) => writable(cx, repository),
        Err(error) if error.kind == ErrorKind::AccessRefused => refused(cx, false),
        Err(error) => Err(error),
    };
    let probe =
        Probe::new(cx.workspace_name(), observe).in_workspace(cx).explained_by(CheckId::GIT_LINKS, cx.workspace_name());
    // Only one of the two may explain the other, or neither would be reported.
    Ok(vec![if may_be_refused(cx) { probe } else { probe.explained_by(CheckId::GIT_RESPONSIVE, cx.workspace_name()) }])
}

/// Whether git could refuse the repository for its owner. A linked worktree's `.git` points to one that we do not see.
pub(super) fn may_be_refused(cx: &Context) -> bool {
    other_owner(cx).is_some() || fs::is_file(&top(cx).join(".git")) == Ok(true)
}

/// Who owns the work tree or its `.git`, if that is not the run's user.
fn other_owner(cx: &Context) -> Option<u32> {
    let top = top(cx);
    let mut owners = [top.join(".git"), top].into_iter().filter_map(|path| Some(fs::metadata(&path).ok()??.uid()));
    owners.rfind(|&owner| owner != cx.launch.user.uid)
}

/// Whether git accepts the repository only because of `SUDO_UID`. Under sudo git also accepts the caller's
/// repositories, but a server or a service has no such variable.
fn needs_sudo_uid(cx: &Context) -> Result<bool> {
    let plain = cx.launch.env.filtered(|name| name != "SUDO_UID");
    Ok(plain != cx.launch.env && !run_git(cx, &plain, &["rev-parse", "--git-dir"])?.ok())
}

fn refused(cx: &Context, under_sudo: bool) -> Result<Finding> {
    let top = top(cx);
    let message = format!(
        "{} would stop with \"detected dubious ownership\": {} belongs to {}.",
        if under_sudo { "Outside this sudo session, git" } else { "Every git command" },
        cx.show(&top),
        other_owner(cx).map_or("another user".into(), |owner| format!("uid {owner}")),
    );
    let file = cx.launch.user.home.join(".gitconfig");
    let edit = Edit::item(&file, Format::Git, &["safe", "directory"], &top.to_string_lossy());
    let fix = Fix::safe(format!("add {} to safe.directory in ~/.gitconfig", top.display()), [edit]);
    // It lets the owner's hooks and settings run commands as this user, which only the profile can vouch for.
    Ok(Finding::fail_if(!under_sudo, message).fix(if cx.launch.workspace_named { fix } else { fix.disposable() }))
}

/// One `sudo git commit` is enough to leave a directory of objects that the owner cannot add to.
fn writable(cx: &Context, repository: &GitDirs) -> Result<Finding> {
    let GitDirs { top, own, common, .. } = repository;
    let mut dirs = vec![top.clone(), own.clone(), common.join("objects"), common.join("refs/heads")];
    if !cx.launch.user.is_root() {
        let objects = fs::list(&common.join("objects"))?.into_iter();
        dirs.extend(objects.filter(|dir| dir.file_name().is_some_and(|name| name.len() == 2)));
    }
    let refusal = |dir| watch::on("a look-up", dir, || access(dir, AccessFlags::W_OK)).err();
    let mut refusals = dirs.iter().filter_map(|dir| Some((dir, refusal(dir.as_path())?)));
    Ok(match refusals.find(|(_, why)| matches!(why, nix::Error::EACCES | nix::Error::EROFS | nix::Error::EPERM)) {
        None => Finding::pass("git accepts the repository, and may write to it."),
        Some((dir, why)) => {
            let user = &cx.launch.user.name;
            let message =
                format!("Edits or commits would fail: {user} cannot write in {} ({}).", cx.show(dir), why.desc());
            Finding::fail_if(cx.launch.workspace_named, message).advice(match why {
                nix::Error::EROFS => "mount it read-write, or work in a clone".into(),
                _ => format!("sudo chown -R {} {}", text::shell_word(user), text::shell_word(top)),
            })
        }
    })
}
