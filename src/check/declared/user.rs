//! `run.user`.

use std::{os::unix::fs::MetadataExt, time::Duration};

use crate::{
    Result,
    change::{Fix, Stage},
    check::{Context, Finding, Probe, apt},
    host::{Command, Rights, User, apt::Busy, fs},
    text::shell_word,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(cx.profile.run.user.iter().map(|name| Probe::new(name, move || observe(cx))).collect())
}

fn observe(cx: &'static Context) -> Result<Finding> {
    let User { name, uid, home, .. } = &cx.launch.user;
    let summary = format!("create the {} {name}", if cx.launch.user_exists { "home of" } else { "user" });
    let fix = apt::as_root(Fix::perform(summary, Stage::System, Rights::Caller, || create(cx)));
    if !cx.launch.user_exists {
        return Ok(Finding::fail("There is no such user, so only the machine itself was checked.").fix(fix));
    }
    Ok(match fs::metadata(home)? {
        None => Finding::fail(format!("Its home, {}, does not exist.", home.display())).fix(fix),
        Some(found) if found.uid() != *uid && !cx.launch.actor.act(|| Ok(fs::may_write_under(home)))? => {
            Finding::fail(format!("It cannot write in its home, which belongs to user {}.", found.uid()))
                .advice(format!("chown -R {name}: {}", shell_word(home)))
        }
        Some(_) => Finding::pass(format!("It exists, with its home in {}.", home.display())),
    })
}

fn create(cx: &Context) -> Result<()> {
    // cloud-init may be about to make this very user.
    Busy::wait_until_free(apt::timeout(cx.profile)?, Busy::booting)?;
    let future = &cx.launch.user;
    if let Some(user) = User::named(&future.name) {
        fs::create_open_dir(fs::dir_of(&user.home))?;
        if fs::create_dir(&user.home, 0o700)? {
            fs::give_dir(&user.home, user.uid, user.gid)?;
        }
        return Ok(());
    }
    let env = cx.own_env.with_system_path();
    // It fails where a group has that name. Joining it instead could grant sudo, as `admin` does.
    let useradd = Command::new("useradd", &env).args(["--create-home", "--user-group", "--home-dir"]);
    let useradd = useradd.arg(&future.home).arg("--shell").arg(&future.shell).args(["--", &future.name]);
    useradd.timeout(Duration::from_secs(120)).run()?.success().map(drop)
}
