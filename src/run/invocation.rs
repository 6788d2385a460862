//! Finds the program that a command line runs in the end, behind wrappers such as `env` and `timeout`.

use std::{ffi::OsString, path::Path, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{engine::EnvChange, profile::AgentName};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// As it was typed.
    pub program: String,
    pub arguments: Vec<String>,
    /// Whether another program starts it.
    pub is_wrapped: bool,
    /// The words of each wrapper that limits its time or resources, the outermost first.
    pub limits: Vec<Vec<String>>,
    /// What the wrappers do to its environment, in order.
    pub env: Vec<EnvChange>,
}

/// A program that takes options, then some operands, then a command to run.
struct Wrapper {
    name: &'static str,
    /// Its options that take no value. With an option that is not listed, the command line is not understood.
    switches: &'static str,
    /// Its options that take one.
    options: &'static str,
    operands: usize,
    is_limit: bool,
}

const PLAIN: Wrapper = Wrapper { name: "", switches: "", options: "", operands: 0, is_limit: false };
const LIMIT: Wrapper = Wrapper { is_limit: true, ..PLAIN };

/// As coreutils 9 and util-linux 2.38 have them.
const WRAPPERS: &[Wrapper] = &[
    Wrapper {
        name: "flock",
        switches: "-s -x -n --shared --exclusive --nonblock",
        options: "-w --timeout",
        operands: 1,
        ..PLAIN
    },
    Wrapper { name: "ionice", switches: "-t --ignore", options: "-c -n --class --classdata", ..LIMIT },
    Wrapper { name: "nice", options: "-n --adjustment", ..LIMIT },
    Wrapper { name: "nohup", ..PLAIN },
    Wrapper { name: "setsid", switches: "-c -f -w --ctty --fork --wait", ..PLAIN },
    Wrapper { name: "stdbuf", options: "-i -o -e --input --output --error", ..PLAIN },
    Wrapper { name: "taskset", switches: "-a -c --all-tasks --cpu-list", operands: 1, ..LIMIT },
    Wrapper {
        name: "time",
        switches: "-a -p -v --append --portability --verbose",
        options: "-f -o --format --output",
        ..PLAIN
    },
    Wrapper {
        name: "timeout",
        switches: "-v --foreground --preserve-status --verbose",
        options: "-k -s --kill-after --signal",
        operands: 1,
        ..LIMIT
    },
];

impl Invocation {
    /// What is not understood is taken for the program itself.
    pub fn of(command: &[OsString]) -> Self {
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        // A shell's script is otherwise left whole, since its first word may be one of the shell's own.
        let through_shells = Self::unwrap(words.clone(), true);
        if through_shells.agent().is_some() { through_shells } else { Self::unwrap(words, false) }
    }

    /// The program's file name.
    pub fn name(&self) -> &str {
        file_name(&self.program)
    }

    pub fn agent(&self) -> Option<AgentName> {
        AgentName::ALL.into_iter().find(|agent| agent.as_str() == self.name())
    }

    fn unwrap(mut words: Vec<String>, through_shells: bool) -> Self {
        let mut invocation = Self::default();
        while let Some(inner) = invocation.look_behind(&words, through_shells) {
            invocation.is_wrapped = true;
            words = inner;
        }
        let mut words = words.into_iter();
        Self { program: words.next().unwrap_or_default(), arguments: words.collect(), ..invocation }
    }

    /// If `words` start with a wrapper, notes what that does and returns the command that it runs.
    fn look_behind(&mut self, words: &[String], through_shells: bool) -> Option<Vec<String>> {
        let (program, arguments) = words.split_first()?;
        match file_name(program) {
            "env" => {
                let (changes, inner) = behind_env(arguments)?;
                self.env.extend(changes);
                Some(inner.to_vec())
            }
            "preflight" => behind_quota(arguments).map(<[_]>::to_vec),
            "sh" | "bash" | "dash" if through_shells => behind_shell(arguments),
            name => {
                let wrapper = WRAPPERS.iter().find(|wrapper| wrapper.name == name)?;
                let inner = wrapper.command_in(arguments)?;
                if wrapper.is_limit {
                    self.limits.push([&[name.to_owned()], &arguments[..arguments.len() - inner.len()]].concat());
                }
                Some(inner.to_vec())
            }
        }
    }
}

impl Wrapper {
    fn command_in<'a>(&self, mut words: &'a [String]) -> Option<&'a [String]> {
        while let [word, rest @ ..] = words
            && word.starts_with('-')
        {
            words = rest;
            if word == "--" {
                break;
            }
            let is_joined = |option: &str| {
                word.strip_prefix(option).is_some_and(|value| option.len() == 2 || value.starts_with('='))
            };
            if self.options.split_whitespace().any(|option| option == word) {
                words = rest.get(1..)?;
            } else if !self.switches.split_whitespace().any(|switch| switch == word)
                && !self.options.split_whitespace().any(is_joined)
            {
                return None;
            }
        }
        command(words.get(self.operands..)?)
    }
}

fn file_name(program: &str) -> &str {
    Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or(program)
}

fn command(words: &[String]) -> Option<&[String]> {
    if words.first()?.starts_with('-') { None } else { Some(words) }
}

fn behind_env(mut words: &[String]) -> Option<(Vec<EnvChange>, &[String])> {
    let mut changes = Vec::new();
    loop {
        let (word, mut rest) = words.split_first()?;
        match word.as_str() {
            "--" => {}
            "-" | "-i" | "--ignore-environment" => changes.push(EnvChange::Clear),
            "-u" | "--unset" => {
                changes.push(EnvChange::Unset(rest.first()?.clone()));
                rest = &rest[1..];
            }
            option if option.starts_with('-') => {
                changes.push(EnvChange::Unset(option.strip_prefix("--unset=").or(option.strip_prefix("-u"))?.into()));
            }
            other => match other.split_once('=') {
                Some((name, value)) => changes.push(EnvChange::Set(name.into(), value.into())),
                None => return Some((changes, words)),
            },
        }
        words = rest;
    }
}

/// `preflight quota run` needs `--` before its command, and takes shared options anywhere before that.
fn behind_quota(words: &[String]) -> Option<&[String]> {
    let (own, inner) = words.split_at(words.iter().position(|word| word == "--")?);
    let subcommands = own.iter().filter(|word| matches!(word.as_str(), "quota" | "run"));
    if subcommands.take(2).eq(["quota", "run"]) { command(&inner[1..]) } else { None }
}

/// A script is understood if it is one command in which the shell expands nothing. Redirections may follow it.
fn behind_shell(words: &[String]) -> Option<Vec<String>> {
    static SIMPLE: LazyLock<Regex> = LazyLock::new(|| {
        let word = r#"(?:[[:word:]./=:,@%+-]|'[^']*'|"[^"$`]*")+"#;
        Regex::new(&format!(r"\A *(?:exec +)?({word}(?: +{word})*?)(?: +[0-9]?(?:>>?|<)&? *{word})* *\z"))
            .expect("a tested pattern")
    });
    let [flag, script] = words else { return None };
    if flag != "-c" || !AgentName::ALL.iter().any(|agent| script.contains(agent.as_str())) {
        return None;
    }
    // `env` takes the assignments before a command as the shell does.
    Some([vec!["env".into()], shlex::split(&SIMPLE.captures(script)?[1])?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(line: &str) -> Invocation {
        Invocation::of(&shlex::split(line).unwrap().into_iter().map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn finds_the_agent_behind_wrappers() {
        for line in [
            "/opt/codex exec 'a b'",
            "/usr/bin/env -i -u A --unset=B C=1 codex exec 'a b'",
            "timeout -k 5 --signal=INT --foreground 1h nice -n5 stdbuf -oL -e L codex exec 'a b'",
            "preflight -p team quota run glm --tokens 5 -- flock -w 3 lock taskset -c 0-1 nohup codex exec 'a b'",
            r#"sh -c "A=1 codex exec 'a b' >out.jsonl 2> err </dev/null""#,
            r#"bash -c 'exec timeout 5 codex exec "a b" 2>&1'"#,
        ] {
            let found = of(line);
            assert_eq!(found.agent(), Some(AgentName::Codex), "{line}");
            assert_eq!(found.arguments, ["exec", "a b"], "{line}");
        }
        assert_eq!(
            of("env A=1 timeout -s INT 5 nohup nice codex").limits,
            [&["timeout", "-s", "INT", "5"][..], &["nice"]]
        );
    }

    #[test]
    fn stops_at_what_it_does_not_understand() {
        for (line, program) in [
            ("env -C /srv codex", "env"),
            ("env A=1", "env"),
            ("timeout --new 5 codex", "timeout"),
            ("timeout 5 sudo codex", "sudo"),
            ("flock lock -c codex", "flock"),
            ("preflight run -- codex", "preflight"),
            ("sh -c 'codex -m $MODEL'", "sh"),
            ("sh -c 'codex exec; claude'", "sh"),
            ("sh -c 'echo codex'", "sh"),
            ("bash -lc codex", "bash"),
        ] {
            assert_eq!(of(line).program, program, "{line}");
        }
    }
}
