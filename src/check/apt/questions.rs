//! A package asks a question as it is installed, even under `apt-get -y`, and waits for the answer.

use crate::{
    Result,
    check::{Context, Finding},
    host::fs,
};

const SILENT: &str = "noninteractive";

pub fn observe(cx: &Context) -> Result<Finding> {
    // Any other user installs through sudo, which drops the variable.
    let is_root = cx.launch.user.is_root();
    let database = fs::read(&cx.launch.system_folder("var/cache/debconf/config.dat"))?.unwrap_or_default();
    let database = String::from_utf8_lossy(&database);
    let from_env = if is_root { cx.launch.env.get("DEBIAN_FRONTEND") } else { None };
    let frontend = from_env.or_else(|| configured_frontend(&database));
    if frontend.is_some_and(|frontend| frontend.eq_ignore_ascii_case(SILENT)) {
        return Ok(Finding::pass("It takes the default answer to every question."));
    }
    let finding = Finding::fail("An install could wait for an answer, as tzdata's does even with -y.");
    Ok(match is_root {
        true => finding.fix(cx.export(&[("DEBIAN_FRONTEND", SILENT)]).disposable()),
        false => finding.advice("echo debconf debconf/frontend select Noninteractive | sudo debconf-set-selections"),
    })
}

fn configured_frontend(database: &str) -> Option<&str> {
    let entry = database.lines().skip_while(|line| *line != "Name: debconf/frontend");
    entry.take_while(|line| !line.is_empty()).find_map(|line| line.strip_prefix("Value: "))
}
