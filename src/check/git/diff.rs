//! What `git diff` prints is not a patch that applies, so a right fix scores nothing.

use super::{
    config::{ConfigEntry, GitConfig},
    config_probes, git_in, in_repository, run_git,
};
use crate::{
    Result,
    change::Fix,
    check::{Context, Finding, Probe, Scratch, settings},
    host::fs,
    text,
};

/// The keys that can change a patch's form. Whether a given value spoils it is for git to say.
const FORMAT_KEYS: [&str; 4] = ["diff.noprefix", "diff.srcprefix", "diff.dstprefix", "diff.context"];

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    config_probes(cx, observe)
}

fn observe(cx: &Context) -> Result<Finding> {
    let config = GitConfig::of(cx)?;
    let colour =
        config.get("color.diff").or(config.get("color.ui")).filter(|set| set.value.eq_ignore_ascii_case("always"));
    // Another program's output takes the patch's place. It is not run, since it may open a window.
    let mut culprits: Vec<&ConfigEntry> = config.get("diff.external").into_iter().chain(colour).collect();
    for driver in config.matching("diff.", ".textconv").chain(config.matching("diff.", ".command")) {
        if is_in_use(cx, driver)? {
            culprits.push(driver);
        }
    }
    for form in FORMAT_KEYS.iter().filter_map(|key| config.get(key)) {
        if !applies(cx, form)? {
            culprits.push(form);
        }
    }
    let mut variables = Vec::new();
    if cx.launch.env.non_empty("GIT_EXTERNAL_DIFF").is_some() {
        variables.push("GIT_EXTERNAL_DIFF");
    }
    // It can set only the lines of context, and `git apply` refuses a patch that has none.
    if matches!(cx.launch.env.get("GIT_DIFF_OPTS"), Some("-u0" | "--unified=0")) {
        variables.push("GIT_DIFF_OPTS");
    }
    if culprits.is_empty() && variables.is_empty() {
        return Ok(Finding::pass("Nothing is set that would spoil a patch."));
    }
    let names = culprits.iter().map(|set| set.describe(cx)).chain(variables.iter().map(|name| format!("${name}")));
    let message = format!("A patch taken with `git diff` would not apply, because of {}.", text::list(names));
    let unset = variables.iter().map(|name| Fix::advice(format!("unset {name}")));
    let fix = Fix::all(culprits.iter().map(|set| set.change(cx, None)).chain(unset));
    Ok(Finding::fail_if(cx.profile.setting(&settings::git_diff::PATCHES)?, message).fix(fix))
}

/// Whether the attributes send a tracked text file through this driver. A binary one gives no patch either way.
fn is_in_use(cx: &Context, driver: &ConfigEntry) -> Result<bool> {
    let Some(name) = driver.subsection() else {
        return Ok(false);
    };
    if !in_repository(cx) || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
        return Ok(false);
    }
    let files = format!(":(top,attr:diff={name})");
    let listing = run_git(cx, &cx.launch.env, &["ls-files", "--eol", "--", &files])?.success()?;
    Ok(listing.lines().any(|line| !line.starts_with("i/-text")))
}

/// Takes a patch in a scratch repository with this setting and no other, and tries it.
fn applies(cx: &Context, form: &ConfigEntry) -> Result<bool> {
    let scratch = Scratch::repository(cx)?;
    let plain = cx.launch.env.filtered(|name| name == "PATH").with("GIT_CONFIG_NOSYSTEM", "1");
    let git = git_in(cx, &plain, scratch.path());
    let run = |arguments: &[&str], input: Vec<u8>| git.command(arguments)?.input(input).run()?.in_time();
    fs::create_private_dir(&scratch.path().join("src"))?;
    scratch.write("src/file", "one\ntwo\nthree\n")?;
    run(&["add", "src"], Vec::new())?.success()?;
    scratch.write("src/file", "one\nchanged\nthree\n")?;
    let patch = run(&["-c", &format!("{}={}", form.key, form.value), "diff"], Vec::new())?.stdout;
    Ok(run(&["apply", "--cached", "--check"], patch)?.ok())
}
