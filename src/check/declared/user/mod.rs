//! `run.user` and `[users]`.

mod groups;
mod keys;
mod login;

use std::{collections::BTreeSet, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use nix::unistd::geteuid;

use crate::{
    Result,
    change::{Fix, Stage},
    check::{Context, Finding, Probe, apt},
    host::{Actor, Command, Rights, User, apt::Busy, fs},
    text::shell_word,
};

/// In `/etc/shadow`, it matches no password and does not lock the account. useradd's own `!` does lock it, and an sshd
/// without PAM then refuses even a key.
const NO_PASSWORD: &str = "*";

/// An account that the profile names.
struct Named {
    /// As the profile spells it.
    name: &'static str,
    /// If it does not exist yet, as it will be made.
    user: User,
    /// Where sshd looks, whatever the caller's `$HOME` says.
    login_home: PathBuf,
    /// What sshd starts, whatever the caller's `$SHELL` says.
    login_shell: PathBuf,
    exists: bool,
    /// Acts as that user. `None` if it does not exist, or if that would take root.
    actor: Option<Actor>,
}

impl Named {
    fn find(cx: &Context, name: &'static str) -> Result<Self> {
        let Some(account) = User::named(name) else {
            let user = User::future(name);
            let (login_home, login_shell) = (user.home.clone(), user.shell.clone());
            return Ok(Self { name, login_home, login_shell, user, exists: false, actor: None });
        };
        let (login_home, login_shell) = (account.home.clone(), account.shell.clone());
        let (user, actor) = if is_runs_user(cx, name) && cx.launch.user_exists {
            (cx.launch.user.clone(), Some(cx.launch.actor.clone()))
        } else if geteuid().is_root() || geteuid().as_raw() == account.uid {
            let actor = Actor::of(&account)?;
            (account, Some(actor))
        } else {
            (account, None)
        };
        Ok(Self { name, user, login_home, login_shell, exists: true, actor })
    }
}

fn is_runs_user(cx: &Context, name: &str) -> bool {
    cx.profile.run.user.as_deref() == Some(name)
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let names: BTreeSet<_> = cx.profile.run.user.iter().chain(cx.profile.users.keys()).collect();
    let mut probes = Vec::new();
    for name in names {
        let named: &'static Named = Box::leak(Box::new(Named::find(cx, name)?));
        probes.push(Probe::new(name, move || observe(cx, named)));
        if let Some(account) = cx.profile.users.get(name) {
            probes.extend(groups::probe(cx, named, &account.groups));
            probes.extend(keys::probe(cx, named, account));
        }
    }
    Ok(probes)
}

fn observe(cx: &'static Context, named: &'static Named) -> Result<Finding> {
    let User { name, uid, home, .. } = &named.user;
    let summary = format!("create the {} {name}", if named.exists { "home of" } else { "user" });
    let fix = apt::as_root(Fix::perform(summary, Stage::System, Rights::Caller, move || create(cx, named)));
    if !named.exists {
        let effect = if is_runs_user(cx, named.name) { ", so only the machine itself was checked" } else { "" };
        let finding = Finding::fail(format!("There is no such user{effect}."));
        let is_name_taken = groups::id_of(name).is_ok_and(|id| id.is_some());
        return Ok(if is_name_taken { with_name_taken(finding, &named.user) } else { finding.fix(fix) });
    }
    // A daemon's account is declared for its groups, and often has no home on purpose.
    if !is_runs_user(cx, named.name) && !has_keys(cx, named) {
        return Ok(Finding::pass("It exists."));
    }
    let may_write = || named.actor.as_ref().map_or(Ok(true), |actor| actor.act(|| Ok(fs::may_write_under(home))));
    Ok(match fs::metadata(home)? {
        None => Finding::fail(format!("Its home, {}, does not exist.", home.display())).fix(fix),
        Some(found) if found.uid() != *uid && !may_write()? => {
            Finding::fail(format!("It cannot write in its home, which belongs to user {}.", found.uid()))
                .advice(format!("chown -R {name}: {}", shell_word(home)))
        }
        Some(_) => Finding::pass(format!("It exists, with its home in {}.", home.display())),
    })
}

/// useradd fails where a group has the user's name. Joining it instead could grant sudo, as `admin` does.
fn with_name_taken(finding: Finding, user: &User) -> Finding {
    let [name, group] = [user.name.clone(), format!("{}-user", user.name)].map(shell_word);
    let shell = shell_word(&user.shell);
    finding.append("A group has that name, and may grant rights, so preflight does not create the user in it.").advice(format!(
        "choose another name, or run `groupadd {group} && useradd --create-home --gid {group} --shell {shell} {name}` as root"
    ))
}

fn has_keys(cx: &Context, named: &Named) -> bool {
    cx.profile.users.get(named.name).is_some_and(|account| !account.authorized_keys.is_empty())
}

fn create(cx: &Context, named: &Named) -> Result<()> {
    // cloud-init may be about to make this very user.
    Busy::wait_until_free(apt::timeout(cx.profile)?, Busy::booting)?;
    let future = &named.user;
    if let Some(user) = User::named(&future.name) {
        fs::create_open_dir(fs::dir_of(&user.home))?;
        if fs::create_dir(&user.home, 0o700)? {
            fs::give_dir(&user.home, user.uid, user.gid)?;
        }
        return Ok(());
    }
    let [home, shell] = [&future.home, &future.shell].map(|path| path.to_string_lossy());
    let mut arguments = vec!["--create-home", "--user-group", "--home-dir", &home, "--shell", &shell];
    if has_keys(cx, named) {
        arguments.extend(["--password", NO_PASSWORD]);
    }
    arguments.extend(["--", &future.name]);
    administer(cx, "useradd", &arguments)
}

/// Runs one of the programs that change the account files, which take the locks on those.
fn administer(cx: &Context, program: &str, arguments: &[&str]) -> Result<()> {
    let env = cx.own_env.with_system_path();
    Command::new(program, &env).args(arguments).timeout(Duration::from_secs(120)).run()?.success().map(drop)
}
