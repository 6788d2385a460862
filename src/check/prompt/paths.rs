//! A prompt names a path that does not exist here, and the model spends its turns looking for it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use super::mentions::{self, Mention};
use crate::{
    Result,
    check::{CheckId, Context, Finding, Probe, settings},
    host::fs,
    text::{self, count},
};

const MAX_LISTED: usize = 10;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |pattern: &'static String| Probe::new(pattern, || examine(cx, pattern)).in_workspace(cx);
    Ok(cx.profile.run.prompts.iter().map(probe).collect())
}

fn examine(cx: &Context, pattern: &str) -> Result<Finding> {
    let ignored = cx.profile.setting(&settings::prompt_paths::IGNORE)?;
    let files = matching(cx, pattern)?;
    let mut seen = HashSet::new();
    let mut missing = Vec::new();
    let mut unread = Vec::new();
    for file in &files {
        let name = cx.show(file.strip_prefix(&cx.launch.workspace).unwrap_or(file));
        // A prompt that the run may not open is an error. One that is not text only gives a warning.
        fs::attempt("read", "an open", file, || fs::open(file, fs::OFlags::RDONLY))?;
        let text = match fs::read_text(file) {
            // PHP and others escape the slashes in JSON.
            Ok(text) => text.unwrap_or_default().replace(r"\/", "/"),
            Err(error) => {
                unread.push(text::sentence(&error.message));
                continue;
            }
        };
        for (index, line) in text.lines().enumerate() {
            for mention in mentions::in_line(line) {
                let is_ignored = ignored.iter().any(|prefix| Path::new(mention.path).starts_with(prefix));
                if !is_ignored && seen.insert(mention.path.to_owned()) && is_missing(&mention) {
                    missing.push(format!("  {name}:{}: {}", index + 1, text::shorten(mention.path, 200)));
                }
            }
        }
    }
    Ok(judge(files.len(), &missing, &unread))
}

pub(super) fn matching(cx: &Context, pattern: &str) -> Result<Vec<PathBuf>> {
    let found =
        cx.launch.glob(pattern, false).map_err(|error| error.at("this entry of run.prompts is not a pattern"))?;
    match found.errors.into_iter().next() {
        Some(error) => Err(error),
        None => Ok(found.files.into_iter().collect()),
    }
}

/// A path that the run's user cannot reach is missing too.
fn is_missing(mention: &Mention) -> bool {
    let path = Path::new(mention.path);
    let is_output = || mention.to_be_written && path.extension().is_some() && fs::is_visible(fs::dir_of(path));
    !(fs::is_visible(path) || mention.quoted.is_some_and(|whole| fs::is_visible(Path::new(whole))) || is_output())
}

fn judge(files: usize, missing: &[String], unread: &[String]) -> Finding {
    let abridged = |lines: &[String]| {
        let rest = (lines.len() > MAX_LISTED).then(|| format!("  and {} more", lines.len() - MAX_LISTED));
        lines.iter().take(MAX_LISTED).cloned().chain(rest).map(|line| format!("\n{line}")).collect::<String>()
    };
    if files == 0 {
        Finding::warn("No file matches it, so no prompt was read.")
            .advice("correct run.prompts, which starts from the workspace")
    } else if !missing.is_empty() {
        let paths = count(missing.len(), "path");
        Finding::warn(format!(
            "The model may spend its turns looking for {paths} that it cannot find here:{}{}",
            abridged(missing),
            abridged(unread)
        ))
        .advice(format!(
            "correct the prompt, create the path, or list it under `ignore` in [checks.\"{}\"]",
            CheckId::PROMPT_PATHS
        ))
    } else if !unread.is_empty() {
        Finding::warn(format!("{} could not be read.{}", count(unread.len(), "prompt"), abridged(unread)))
            .advice("save each prompt as readable UTF-8, or narrow run.prompts")
    } else {
        Finding::pass(format!("Every absolute path in {} exists.", count(files, "prompt")))
    }
}
