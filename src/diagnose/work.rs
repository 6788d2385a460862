//! What a tool call sets out to do. That decides whether its output can be evidence, and what makes up for its failure.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// A shell command that only prints what is there. An error message in its output is somebody else's.
    Look,
    /// A shell command that runs tests, which provoke and quote errors on purpose.
    Test,
    /// Any other shell command.
    Command,
    Edit,
    Mcp,
    /// A poll of something slow, which may rightly be repeated.
    Wait,
    /// Any other of the agent's own tools.
    Other,
    /// A harness's call of a whole agent.
    Worker,
    /// A step that a harness takes itself.
    Step,
}

const LOOKERS: &[&str] = &[
    ":", "[", "awk", "bat", "cat", "cd", "column", "cut", "date", "df", "diff", "du", "echo", "egrep", "exit",
    "export", "false", "fd", "fgrep", "file", "find", "grep", "head", "id", "jq", "less", "ls", "mount", "nl", "od",
    "printenv", "printf", "pwd", "rg", "sed", "set", "sort", "stat", "strings", "tac", "tail", "test", "tr", "tree",
    "true", "type", "uname", "uniq", "wc", "which", "whoami", "xxd", "zcat", "zgrep",
];
const GIT_LOOKERS: &[&str] = &["blame", "diff", "grep", "log", "ls-files", "rev-parse", "show", "status"];
const TEST_RUNNERS: &[&str] =
    &["bats", "ctest", "jest", "mocha", "nox", "phpunit", "py.test", "pytest", "rspec", "tox", "unittest", "vitest"];
/// Words that stand before the program that matters.
const WRAPPERS: &[&str] = &[
    "!", "(", "{", "do", "done", "elif", "else", "env", "fi", "if", "nice", "npx", "sudo", "then", "time", "timeout",
    "xargs", "}",
];

impl Work {
    pub fn is_shell(self) -> bool {
        matches!(self, Self::Look | Self::Test | Self::Command | Self::Wait)
    }

    pub fn changes_files(self) -> bool {
        matches!(self, Self::Command | Self::Edit)
    }

    pub fn of_command(line: &str) -> Self {
        let (commands, redirects) = split(line);
        let mut work = if redirects { Self::Command } else { Self::Look };
        for command in commands {
            match Self::of_simple_command(command) {
                Self::Test => return Self::Test,
                Self::Command => work = Self::Command,
                Self::Wait if work == Self::Look => work = Self::Wait,
                _ => {}
            }
        }
        work
    }

    fn of_simple_command(command: &str) -> Self {
        let is_prefix = |word: &&str| {
            word.contains('=') || word.starts_with(|c: char| c.is_ascii_digit() || c == '-') || WRAPPERS.contains(word)
        };
        let mut words = command.split_ascii_whitespace().skip_while(is_prefix);
        let Some(path) = words.next() else { return Self::Look };
        let program = &path[path.bytes().rposition(|byte| matches!(byte, b'/' | b'(')).map_or(0, |at| at + 1)..];
        let names_tests = |word: &str| {
            TEST_RUNNERS.contains(&word)
                || word
                    .split(|c: char| !c.is_ascii_alphabetic())
                    .any(|part| matches!(part, "test" | "tests" | "runtests" | "nextest"))
        };
        match program {
            "sleep" => Self::Wait,
            "sed" if words.clone().any(|word| word.starts_with("-i")) => Self::Command,
            "git" if words.find(|word| !word.starts_with('-')).is_some_and(|verb| GIT_LOOKERS.contains(&verb)) => {
                Self::Look
            }
            "git" | "touch" | "mkdir" | "cp" | "mv" | "rm" | "tee" | "chmod" | "claude" | "codex" => Self::Command,
            _ if LOOKERS.contains(&program) => Self::Look,
            _ if names_tests(program) || words.take(3).any(names_tests) => Self::Test,
            _ => Self::Command,
        }
    }
}

/// The script in `bash -lc SCRIPT`, which is how codex shows a command; or else the line itself.
pub fn unwrapped(line: &str) -> std::borrow::Cow<'_, str> {
    let (shell, rest) = line.split_at(line.bytes().position(|byte| byte == b' ').unwrap_or_default());
    let Some(script) = rest.strip_prefix(" -lc ").or(rest.strip_prefix(" -c ")).filter(|_| shell.ends_with("sh"))
    else {
        return line.into();
    };
    match script.as_bytes() {
        [quote @ (b'\'' | b'"'), inside @ .., last]
            if last == quote && memchr::memchr2(*quote, b'\\', inside).is_none() =>
        {
            script[1..script.len() - 1].into()
        }
        _ => shlex::split(script).map_or(script.into(), |words| words.join(" ").into()),
    }
}

/// The simple commands of a line, up to any here-document, and whether one of them writes to a file.
fn split(line: &str) -> (Vec<&str>, bool) {
    let (mut commands, mut redirects) = (Vec::new(), false);
    let (mut start, mut quote, mut escaped, mut document) = (0, None, false, false);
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
    fn tells_looking_from_testing_from_doing() {
        for (line, work) in [
            ("cat build.log; exit 1", Work::Look),
            ("grep -rn 'git commit; a > b' . 2>&1 | head -3", Work::Look),
            ("/bin/bash -lc 'git --no-pager log -3 2>/dev/null'", Work::Look),
            ("cd api && CI=1 timeout 60 python -m pytest -q | tail", Work::Test),
            ("cargo test --lib > out.txt", Work::Test),
            ("./run_tests.sh", Work::Test),
            ("sleep 30; cat status", Work::Wait),
            ("git commit -m test", Work::Command),
            ("env A=1 make", Work::Command),
            ("touch tests/new.py", Work::Command),
            ("sed -i s/a/b/ f", Work::Command),
            ("cat > f <<EOF\npytest\nEOF", Work::Command),
            (r#"bash -lc "echo 'a' > f""#, Work::Command),
        ] {
            assert_eq!(Work::of_command(&unwrapped(line)), work, "{line}");
        }
    }
}
