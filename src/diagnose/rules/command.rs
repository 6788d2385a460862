//! Tells from a shell's command line whether it only reads, waits, runs tests or does something else.

use crate::{profile::AgentName, trace::CallKind};

const READERS: &[&str] = &[
    ":", "[", "awk", "bat", "cat", "cd", "column", "cut", "date", "df", "diff", "du", "echo", "egrep", "exit",
    "export", "false", "fd", "fgrep", "file", "find", "grep", "head", "id", "jq", "less", "ls", "mount", "nl", "od",
    "printenv", "printf", "pwd", "rg", "sed", "set", "sort", "stat", "strings", "tac", "tail", "test", "tr", "tree",
    "true", "type", "uname", "uniq", "wc", "which", "whoami", "xxd", "zcat", "zgrep",
];
const GIT_READERS: &[&str] = &["blame", "diff", "grep", "log", "ls-files", "rev-parse", "show", "status"];
const TEST_RUNNERS: &[&str] =
    &["bats", "ctest", "jest", "mocha", "nox", "phpunit", "py.test", "pytest", "rspec", "tox", "unittest", "vitest"];
/// Words that stand before the program that matters.
const WRAPPERS: &[&str] = &[
    "!", "(", "{", "do", "done", "elif", "else", "env", "fi", "if", "nice", "npx", "sudo", "then", "time", "timeout",
    "xargs", "}",
];

pub fn classify(line: &str) -> CallKind {
    let (commands, redirects) = split(line);
    let mut kind = if redirects { CallKind::Command } else { CallKind::Read };
    for command in commands {
        match classify_simple(command) {
            CallKind::Test => return CallKind::Test,
            CallKind::Command => kind = CallKind::Command,
            CallKind::Wait if kind == CallKind::Read => kind = CallKind::Wait,
            _ => {}
        }
    }
    kind
}

fn classify_simple(command: &str) -> CallKind {
    let is_prefix = |word: &&str| {
        word.contains('=') || word.starts_with(|c: char| c.is_ascii_digit() || c == '-') || WRAPPERS.contains(word)
    };
    let mut words = command.split_ascii_whitespace().skip_while(is_prefix);
    let Some(path) = words.next() else { return CallKind::Read };
    let program = &path[path.bytes().rposition(|byte| matches!(byte, b'/' | b'(')).map_or(0, |at| at + 1)..];
    let names_tests = |word: &str| {
        TEST_RUNNERS.contains(&word)
            || word
                .split(|c: char| !c.is_ascii_alphabetic())
                .any(|part| matches!(part, "test" | "tests" | "runtests" | "nextest"))
    };
    match program {
        "sleep" => CallKind::Wait,
        "sed" if words.clone().any(|word| word.starts_with("-i")) => CallKind::Command,
        "git" if words.find(|word| !word.starts_with('-')).is_some_and(|verb| GIT_READERS.contains(&verb)) => {
            CallKind::Read
        }
        "git" | "touch" | "mkdir" | "cp" | "mv" | "rm" | "tee" | "chmod" => CallKind::Command,
        // An agent's prompt may well speak of tests.
        _ if AgentName::ALL.iter().any(|agent| agent.as_str() == program) => CallKind::Command,
        _ if READERS.contains(&program) => CallKind::Read,
        _ if names_tests(program) || words.take(3).any(names_tests) => CallKind::Test,
        _ => CallKind::Command,
    }
}

/// Returns the simple commands of a line, up to any here-document, and whether one of them writes to a file.
fn split(line: &str) -> (Vec<&str>, bool) {
    let mut commands = Vec::new();
    let mut redirects = false;
    let mut start = 0;
    let mut quote = None;
    let mut escaped = false;
    let mut document = false;
    for (at, byte) in line.bytes().enumerate() {
        match (quote, byte) {
            _ if escaped => escaped = false,
            (None | Some(b'"'), b'\\') => escaped = true,
            (Some(open), _) if byte == open => quote = None,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'<') => document |= line[at..].starts_with("<<"),
            (None, b'>') => {
                let target = line[at + 1..].strip_prefix('>').unwrap_or(&line[at + 1..]).trim_start();
                redirects |= !target.starts_with('&') && !target.starts_with("/dev/");
            }
            (None, b';' | b'&' | b'|' | b'\n') => {
                commands.push(&line[start..at]);
                start = at + 1;
                if document && byte == b'\n' {
                    return (commands, redirects);
                }
            }
            _ => {}
        }
    }
    commands.push(&line[start..]);
    (commands, redirects)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_reading_from_testing_from_doing() {
        for (line, kind) in [
            ("cat build.log; exit 1", CallKind::Read),
            ("grep -rn 'git commit; a > b' . 2>&1 | head -3", CallKind::Read),
            ("git --no-pager log -3 2>/dev/null", CallKind::Read),
            ("cd api && CI=1 timeout 60 python -m pytest -q | tail", CallKind::Test),
            ("cargo test --lib > out.txt", CallKind::Test),
            ("./run_tests.sh", CallKind::Test),
            ("sleep 30; cat status", CallKind::Wait),
            ("git commit -m test", CallKind::Command),
            ("env A=1 make", CallKind::Command),
            ("touch tests/new.py", CallKind::Command),
            ("sed -i s/a/b/ f", CallKind::Command),
            ("cat > f <<EOF\npytest\nEOF", CallKind::Command),
            ("echo 'a' > f", CallKind::Command),
        ] {
            assert_eq!(classify(line), kind, "{line}");
        }
        for agent in AgentName::ALL {
            assert_eq!(classify(&format!("{agent} -p 'fix tests'")), CallKind::Command);
        }
    }
}
