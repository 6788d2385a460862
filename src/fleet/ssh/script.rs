//! The command of an ssh session: `templates/remote.sh` and its arguments.

const SCRIPT: &str = include_str!("../../../templates/remote.sh");

/// The whole script runs as root, so that root never runs a file which the login user could have changed.
const SUDO: &str = r#"[ "$(id -u)" = 0 ] || set -- sudo -n -H -- "$@"; exec "$@""#;

/// Returns a command that sh, fish and csh all read alike. The arguments are our own words, and hold no quote.
pub fn command<'a>(sudo: bool, arguments: impl IntoIterator<Item = &'a str>) -> String {
    let sudo = if sudo { format!("/bin/sh -c '{SUDO}' preflight ") } else { String::new() };
    let arguments: String = arguments.into_iter().map(|word| format!(" '{word}'")).collect();
    format!("exec {sudo}/bin/sh -c '{}' preflight{arguments}", one_line())
}

fn one_line() -> String {
    let lines = SCRIPT.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let goes_on = |line: &str| [" do", " {", " &&"].iter().any(|ending| line.ends_with(ending));
    lines.flat_map(|line| [line, if goes_on(line) { " " } else { "; " }]).collect()
}

/// Finds the status that the script printed last, among whatever a login script printed.
pub fn status(output: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(output).rsplit_once("preflight-says: ")?.1.lines().next()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Command, Env};

    #[test]
    fn the_script_is_one_line_that_any_login_shell_can_quote() {
        let line = one_line();
        assert!(!line.contains(['\'', '\\', '!', '\n']));
        Command::new("/bin/sh", &Env::default()).args(["-n", "-c", &line]).run().unwrap().success().unwrap();
    }
}
