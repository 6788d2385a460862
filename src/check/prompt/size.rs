//! A prompt is too long to be passed as an argument, so only the large tasks fail, and at once.

use super::paths::matching;
use crate::{
    Result,
    check::{CheckId, Context, Finding, Probe},
    host::fs,
    text,
};

/// Linux takes 32 pages for one argument, its closing NUL included (`MAX_ARG_STRLEN`), however large `ARG_MAX` is.
const PAGES: u64 = 32;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |pattern: &'static String| {
        Probe::new(pattern, || measure(cx, pattern)).in_workspace(cx).explained_by(CheckId::PROMPT_PATHS, pattern)
    };
    Ok(cx.profile.run.prompts.iter().map(probe).collect())
}

fn measure(cx: &Context, pattern: &str) -> Result<Finding> {
    let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096);
    let limit = PAGES * page as u64;
    let files = matching(cx, pattern)?;
    if files.is_empty() {
        return Ok(Finding::skip("No file matches it."));
    }
    let long = files.iter().filter(|file| matches!(fs::metadata(file), Ok(Some(found)) if found.len() >= limit));
    let long: Vec<_> = long.map(|file| cx.show(file.strip_prefix(&cx.launch.workspace).unwrap_or(file))).collect();
    if long.is_empty() {
        return Ok(Finding::pass("Each prompt fits in one argument."));
    }
    let names = text::some_of(&long, 3);
    let kib = limit >> 10;
    let message = format!(
        "As an argument, {names} would stop the start with \"Argument list too long\": the limit is {kib} KiB."
    );
    Ok(Finding::warn(message).advice("pass prompts on standard input, or in a file"))
}
