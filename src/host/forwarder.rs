//! The scripts in `/usr/local/bin` by which services find a program that is on the run's PATH alone.

use std::path::{Path, PathBuf};

use super::{Actor, fs};
use crate::{Result, text::shell_word};

/// Where they are, relative to the directory that holds `/etc`.
pub const DIR: &str = "usr/local/bin";

const HEADER: &str = "#!/bin/sh\n# Added by preflight.\n";

/// A longer file is no forwarder, since no path is that long.
const MAX_LENGTH: u64 = 20_000;

/// A script that starts `program` from where it is, so that it still finds the files beside it. Root has that directory
/// on its PATH too, so if the run's `user` can change the program, the script starts it for them alone.
pub fn script(program: &Path, user: &Actor) -> String {
    let guard = match user.uid() {
        Some(uid) if user.controls(program) => {
            format!("[ \"$(/usr/bin/id -u)\" = {uid} ] || {{ echo \"$0 is for user {uid} alone\" >&2; exit 126; }}\n")
        }
        _ => String::new(),
    };
    format!("{HEADER}{guard}exec {} \"$@\"\n", shell_word(program))
}

/// The forwarders in `dir` that would start a program of the user's for anybody, each with that program.
pub fn unguarded(dir: &Path, user: &Actor) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut found = Vec::new();
    for path in fs::list(dir)? {
        if let Some(program) = unguarded_target(&path)
            && user.controls(&program)
        {
            found.push((path, program));
        }
    }
    Ok(found)
}

/// Returns the program to which a script, ours or anybody's, hands its arguments, if it does nothing else.
pub fn target(path: &Path) -> Option<PathBuf> {
    let text = read_script(path)?;
    let is_guard = |line: &str| text.starts_with(HEADER) && line.ends_with(" alone\" >&2; exit 126; }");
    let mut commands =
        text.lines().map(str::trim).filter(|line| !(line.is_empty() || line.starts_with('#') || is_guard(line)));
    let program = commands.next()?.strip_prefix("exec ")?.strip_suffix(r#" "$@""#)?;
    if commands.next().is_some() || program.contains(['$', '`']) {
        return None;
    }
    let [program] = <[String; 1]>::try_from(shlex::split(program)?).ok()?;
    program.starts_with('/').then(|| program.into())
}

/// Returns the program that one of our forwarders starts, unless it is guarded.
fn unguarded_target(path: &Path) -> Option<PathBuf> {
    let text = read_script(path)?;
    let words = shlex::split(text.strip_prefix(HEADER)?.strip_prefix("exec ")?)?;
    words.into_iter().next().map(PathBuf::from)
}

fn read_script(path: &Path) -> Option<String> {
    if fs::metadata(path).ok()??.len() > MAX_LENGTH {
        return None;
    }
    fs::read_text(path).ok()?
}
