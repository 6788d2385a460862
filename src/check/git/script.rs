//! What a shell script is sure to need, read without running it.
//!
//! Reading stops at the first line that is not plain, since whatever follows may be skipped or found another way.

#[derive(Debug, PartialEq)]
pub enum ScriptDependency {
    /// A file that it reads with `.`.
    Sourced(String),
    /// A command, with its arguments, whose failure fails the script.
    Command(Vec<String>),
}

/// Builtins that change nothing about what later lines find.
const HARMLESS: [&str; 6] = ["echo", "printf", "true", ":", "umask", "unset"];
const OTHER_SHELL_WORDS: &str = "if case for while until function select time ! [ [[ test cd pwd pushd popd exit return \
                                 export eval command builtin type hash trap alias read readarray mapfile getopts let \
                                 shift local declare typeset readonly shopt setopt emulate false wait kill ulimit";

/// `dir` is the script's own, and `strict` says that it is run with `sh -e`.
pub fn needs(script: &str, dir: &str, mut strict: bool) -> Vec<ScriptDependency> {
    let lines = script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut lines = lines.peekable();
    let mut needs = Vec::new();
    while let Some(line) = lines.next() {
        let (line, checked) = line.strip_suffix("|| exit 1").map_or((line, false), |line| (line, true));
        let own_dir = [r#"$(dirname -- "$0")"#, r#"$(dirname "$0")"#, "$(dirname $0)", "${0%/*}"];
        let line = own_dir.iter().fold(line.to_owned(), |line, spelling| line.replace(spelling, "\0"));
        let line = ["$@", "$*", "$1", "${1}"].iter().fold(line, |line, arguments| line.replace(arguments, "_"));
        if line.contains(['$', '`', '|', '&', ';', '<', '(', '{', '~', '*', '\\']) {
            break;
        }
        let Some(words) = shlex::split(&line) else { break };
        let words: Vec<_> = words.iter().map(|word| word.replace('\0', dir)).collect();
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["set", flags, ..] => strict = if flags.contains('e') { flags.starts_with('-') } else { strict },
            ["." | "source", file, ..] if file.contains('/') => {
                // Without `-e`, bash carries on after a missing file, and only a POSIX shell stops.
                if strict || !script.lines().next().is_some_and(|first| first.contains("bash")) {
                    needs.push(ScriptDependency::Sourced(file.into()));
                }
                break;
            }
            ["exec", program, ..] if !program.starts_with(['-', '>']) && !program.contains('>') => {
                needs.push(ScriptDependency::Command(words[1..].to_vec()));
                break;
            }
            [first, ..] if HARMLESS.contains(&first) => {}
            ["." | "source" | "exec" | "set", ..] | [] => break,
            [first, ..] if first.contains(['=', '>']) || OTHER_SHELL_WORDS.split(' ').any(|word| word == first) => {
                break;
            }
            _ if strict || checked || lines.peek().is_none() => needs.push(ScriptDependency::Command(words)),
            _ => {}
        }
    }
    needs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_certain_is_needed() {
        for (script, needed) in [
            ("lint --all\n", "lint"),
            ("optional\nlast \"$@\"\n", "last"),
            ("set -eu\necho hi\none\ntwo\n", "one two"),
            ("one || exit 1\nexit 0\n", "one"),
            ("exec \"$(dirname \"$0\")/real\" \"$@\"\nnever\n", "/my hooks/real"),
            (". \"$(dirname -- \"$0\")/_/husky.sh\"\nunknown\n", "/my hooks/_/husky.sh"),
            ("#!/bin/bash\nsource ./optional.sh\n", ""),
            ("lint || true\n", ""),
            ("command -v lint >/dev/null || exit 0\nlint\n", ""),
            ("if test -x lint\nthen\nlint\nfi\n", ""),
            ("export PATH=/opt/bin\nlint\n", ""),
            ("check() {\nlint\n}\ncheck\n", ""),
            ("cat <<END\nsome words\nEND\n", ""),
            ("exec 1>&2\nlint\n", ""),
            ("set -e\necho \\\nmore words\n", ""),
        ] {
            let name = |need| match need {
                ScriptDependency::Sourced(file) => file,
                ScriptDependency::Command(mut words) => words.remove(0),
            };
            let found: Vec<_> = needs(script, "/my hooks", false).into_iter().map(name).collect();
            assert_eq!(found.join(" "), needed, "{script}");
        }
    }
}
