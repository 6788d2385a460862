//! How a variable reaches a user's shells: a snippet of ours, and one line in each start-up file that reads it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Edit, Fix, Format};
use crate::{
    Result,
    host::{User, fs, install::USER_DIR},
    text,
};

pub const SNIPPET: &str = "~/.config/preflight/env.sh";

pub fn snippet(user: &User) -> PathBuf {
    user.expand(SNIPPET)
}

/// `value` is the variable's text, or `true` to read it from its stored secret.
pub fn export(user: &User, name: &str, value: impl Into<Value>) -> Edit {
    Edit::key(&snippet(user), Format::Exports, &[name], value)
}

/// The lines that make login shells and `ssh host cmd` read the snippet.
pub fn hooks(user: &User) -> Vec<Edit> {
    in_start_up_files(user, &format!("[ ! -r {SNIPPET} ] || . {SNIPPET} # added by preflight"))
}

/// The lines that put `~/.local/bin` last on PATH, where it hides no other program. There are none for a shell that
/// reads no file under `ssh host cmd`, as sh does not.
pub fn user_bin_on_path(user: &User) -> Vec<Edit> {
    let only = |file: &str, line: String| vec![Edit::key(&user.home.join(file), Format::FirstLines, &[line], true)];
    let dir = format!("\"$HOME/{USER_DIR}\"");
    match user.shell.file_name().and_then(|name| name.to_str()) {
        Some("bash" | "zsh") => in_start_up_files(
            user,
            &format!("case :$PATH: in *:{dir}:*) ;; *) PATH=$PATH:{dir} ;; esac # added by preflight"),
        ),
        Some("fish") => {
            only(".config/fish/conf.d/preflight.fish", format!("contains {dir} $PATH; or set -gx PATH $PATH {dir}"))
        }
        Some("csh" | "tcsh") => {
            let file = if fs::is_visible(&user.home.join(".tcshrc")) { ".tcshrc" } else { ".cshrc" };
            only(file, format!("set path = ($path:q {dir}) # added by preflight"))
        }
        _ => Vec::new(),
    }
}

/// The edits that have login shells and `ssh host cmd` run a line.
fn in_start_up_files(user: &User, line: &str) -> Vec<Edit> {
    let hook = |file: &str, format| Edit::key(&user.home.join(file), format, &[&line], true);
    // `ssh host cmd` reads only .bashrc, and a stock one returns early when the shell is not interactive.
    let mut hooks = vec![hook(".profile", Format::LastLines), hook(".bashrc", Format::FirstLines)];
    // bash reads the first of these that exists, in place of .profile.
    let own_profile = [".bash_profile", ".bash_login"].into_iter().find(|file| fs::is_visible(&user.home.join(file)));
    hooks.extend(own_profile.map(|file| hook(file, Format::LastLines)));
    if user.shell.ends_with("zsh") || fs::is_visible(&user.home.join(".zshrc")) {
        hooks.push(hook(".zshenv", Format::LastLines));
    }
    hooks
}

/// A line at the end of a start-up file that puts the tools first on PATH again. `None` if the file ends with one already.
pub fn tools_first_again(file: &Path) -> Result<Option<Edit>> {
    const LINE: &str = r#"[ -z "${preflight_tools-}" ] || PATH="$preflight_tools/bin:$PATH" # added by preflight"#;
    let text = fs::read_text(file)?.unwrap_or_default();
    if text.trim_end().lines().next_back().is_some_and(|last| last.starts_with(LINE)) {
        return Ok(None);
    }
    // An installer may have added its lines below an earlier one, and an edit adds no line that the file has.
    let numbered = (2..).map(|number| format!("{LINE} ({number})"));
    let line = [LINE.to_owned()].into_iter().chain(numbered).find(|line| text.lines().all(|known| known != line));
    Ok(line.map(|line| Edit::key(file, Format::LastLines, &[line], true)))
}

/// Gives these variables to the user's later shells, and to `preflight run`.
pub fn give(user: &User, variables: &[(&str, &str)]) -> Fix {
    let assignments = variables.iter().map(|(name, value)| format!("{name}={}", text::shell_word(value)));
    let exports = variables.iter().map(|&(name, value)| export(user, name, value));
    Fix::safe(format!("export {} in {SNIPPET}", text::list(assignments)), exports.chain(hooks(user)))
}
