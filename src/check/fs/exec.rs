//! No file can be made in a directory, or code that is unpacked or built there cannot be run.

use std::{io, path::Path};

use nix::sys::statvfs::{FsFlags, statvfs};

use super::unnamed_file;
use crate::{
    Result,
    change::{Desired, Edit, Fix},
    check::{CheckId, Context, Finding, Probe},
    host::{fs, sys, watch},
    profile::Work,
    text,
};

const PRIVATE_TEMP: &str = "~/.cache/preflight/tmp";
const USABLE: &str = "Files can be made in it, and code run from it.";

enum Usability {
    Usable,
    Unwritable(io::Error),
    RunsNoCode,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let temp = cx.show(&cx.launch.temp_dir());
    let of_temp = Probe::new(&temp, || temp_dir(cx)).explained_by(CheckId::DIR, &temp);
    let of_workspace = Probe::new(cx.workspace_name(), || workspace(cx)).in_workspace(cx);
    let of_workspace = of_workspace.explained_by(CheckId::GIT_OWNERSHIP, cx.workspace_name());
    Ok([of_temp, of_workspace].map(|probe| probe.explained_by_any(CheckId::FS_SPACE)).into())
}

fn temp_dir(cx: &Context) -> Result<Finding> {
    let finding = match observe(cx, &cx.launch.temp_dir())? {
        Usability::Usable => return Ok(Finding::pass(USABLE)),
        Usability::Unwritable(why) => {
            Finding::fail(format!("`mktemp`, compilers and test runners would fail: no file can be made in it: {why}."))
        }
        Usability::RunsNoCode => Finding::warn(
            "Nothing can be run from it, so a program that unpacks a library there fails with \
             \"failed to map segment from shared object\".",
        ),
    };
    Ok(finding.fix(move_temp(cx)))
}

fn workspace(cx: &Context) -> Result<Finding> {
    let launch = cx.launch;
    let run = &cx.profile.run;
    let mut found = observe(cx, &launch.workspace)?;
    if run.work == Some(Work::Read) && matches!(found, Usability::Unwritable(_)) {
        // Listing it shows that it can at least be read.
        fs::list(&launch.workspace)?;
        if mount_allows_code(&launch.workspace)? {
            return Ok(Finding::pass("It can be read, which is all that run.work asks."));
        }
        found = Usability::RunsNoCode;
    }
    Ok(match found {
        Usability::Usable => Finding::pass(USABLE),
        Usability::Unwritable(why) => {
            // If none of these holds, it is only the directory from which somebody happened to check the machine.
            let is_for_a_run = launch.workspace_named
                || cx.options.run_provides_env
                || run.work.is_some()
                || cx.agents().any(|agent| cx.relies_on(agent.name()));
            let user = text::shell_word(&launch.user.name);
            Finding::fail_if(is_for_a_run, format!("Every edit would fail: {user} can make no file in it: {why}."))
                .advice(format!(
                    "`chown {user}: {}`, name another folder in run.workspace, or set run.work = \"read\"",
                    text::shell_word(&launch.workspace)
                ))
        }
        Usability::RunsNoCode => {
            let message = "Nothing can be run from it, so its scripts and what it builds end in \"Permission denied\".";
            Finding::fail_if(launch.workspace_named, message).advice("move it to a file system without `noexec`")
        }
    })
}

fn observe(cx: &Context, dir: &Path) -> Result<Usability> {
    let runs_code = match watch::on("a write", dir, || unnamed_file(cx, dir)) {
        Ok(Some(file)) => fs::attempt("map a file in", "a read", dir, move || sys::maps_as_code(&file))?,
        Ok(None) => mount_allows_code(dir)?,
        Err(why) => return Ok(Usability::Unwritable(why)),
    };
    Ok(if runs_code { Usability::Usable } else { Usability::RunsNoCode })
}

fn mount_allows_code(dir: &Path) -> Result<bool> {
    let found = fs::attempt("look at", "a look-up", dir, || Ok(statvfs(dir)?))?;
    Ok(!found.flags().contains(FsFlags::ST_NOEXEC))
}

fn move_temp(cx: &Context) -> Fix {
    let user = &cx.launch.user;
    if !matches!(observe(cx, &user.home), Ok(Usability::Usable)) {
        return Fix::advice("point TMPDIR at a writable folder on a file system without `noexec`");
    }
    let dir = user.expand(PRIVATE_TEMP);
    let name = dir.to_string_lossy().into_owned();
    let create = Fix::safe(format!("create {PRIVATE_TEMP}"), [Edit::new(dir, Desired::Dir { mode: Some(0o700) })]);
    // Bun, on which some agents are built, has a variable of its own.
    Fix::all([create, cx.export(&[("TMPDIR", &name), ("BUN_TMPDIR", &name)])])
}
