//! Finds the program that a command line runs in the end, behind wrappers such as `env` and `timeout`.

use std::{ffi::OsString, path::Path, sync::LazyLock, time::Duration};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{agent::last_spelling, fleet::EnvChange, profile::AgentName};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// As it was typed.
    pub program: String,
    pub arguments: Vec<String>,
    /// Whether another program starts it.
    pub is_wrapped: bool,
    /// The words of each wrapper that limits its time or resources, the outermost first.
    pub limits: Vec<Vec<String>>,
    /// What the wrappers do before it starts, in order.
    pub steps: Vec<WrapperStep>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WrapperStep {
    Env(EnvChange),
    Chdir(String),
    /// This shell reads its login files.
    Login(String),
}

/// A program that takes options, then some operands, then a command to run. The spellings of one option are parted
/// by `|`.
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

/// The options are those of coreutils 9 and util-linux 2.38.
const WRAPPERS: &[Wrapper] = &[
    Wrapper {
        name: "flock",
        switches: "-s|--shared -x|--exclusive -n|--nonblock",
        options: "-w|--timeout",
        operands: 1,
        ..PLAIN
    },
    Wrapper { name: "ionice", switches: "-t|--ignore", options: "-c|--class -n|--classdata", ..LIMIT },
    Wrapper { name: "nice", options: "-n|--adjustment", ..LIMIT },
    Wrapper { name: "nohup", ..PLAIN },
    Wrapper { name: "setsid", switches: "-c|--ctty -f|--fork -w|--wait", ..PLAIN },
    Wrapper { name: "stdbuf", options: "-i|--input -o|--output -e|--error", ..PLAIN },
    Wrapper { name: "taskset", switches: "-a|--all-tasks -c|--cpu-list", operands: 1, ..LIMIT },
    Wrapper {
        name: "time",
        switches: "-a|--append -p|--portability -v|--verbose",
        options: "-f|--format -o|--output",
        ..PLAIN
    },
    Wrapper {
        name: "timeout",
        switches: "-v|--verbose --foreground --preserve-status",
        options: "-k|--kill-after -s|--signal",
        operands: 1,
        ..LIMIT
    },
];

impl Invocation {
    /// A wrapper that is not understood is taken for the program itself.
    pub fn of(command: &[OsString]) -> Self {
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        // A shell's script is looked into only if it leads to an agent, since its first word may be a builtin.
        let through_shells = Self::peel(words.clone(), true);
        if through_shells.agent().is_some() { through_shells } else { Self::peel(words, false) }
    }

    /// The program's file name.
    pub fn name(&self) -> &str {
        file_name(&self.program)
    }

    pub fn agent(&self) -> Option<AgentName> {
        AgentName::ALL.into_iter().find(|agent| agent.as_str() == self.name())
    }

    /// What the wrappers' own words do to its environment, in order.
    pub fn env(&self) -> impl Iterator<Item = &EnvChange> {
        self.steps.iter().filter_map(|step| if let WrapperStep::Env(change) = step { Some(change) } else { None })
    }

    fn peel(mut words: Vec<String>, through_shells: bool) -> Self {
        let mut invocation = Self::default();
        while let Some(inner) = invocation.peel_wrapper(&words, through_shells) {
            invocation.is_wrapped = true;
            words = inner;
        }
        let mut words = words.into_iter();
        Self { program: words.next().unwrap_or_default(), arguments: words.collect(), ..invocation }
    }

    /// If `words` start with a wrapper, notes what that does and returns the command that it runs.
    fn peel_wrapper(&mut self, words: &[String], through_shells: bool) -> Option<Vec<String>> {
        let (program, arguments) = words.split_first()?;
        match file_name(program) {
            "env" => {
                let (steps, inner) = behind_env(arguments)?;
                self.steps.extend(steps);
                Some(inner.to_vec())
            }
            "preflight" => behind_quota(arguments).map(<[_]>::to_vec),
            "sh" | "bash" | "dash" if through_shells => {
                let (steps, inner) = behind_shell(program, arguments)?;
                self.steps.extend(steps);
                Some(inner)
            }
            name => {
                let wrapper = WRAPPERS.iter().find(|wrapper| wrapper.name == name)?;
                let (own, inner) = wrapper.split(arguments)?;
                if wrapper.is_limit {
                    self.limits.push(own);
                }
                Some(inner.to_vec())
            }
        }
    }
}

impl Wrapper {
    /// Returns the wrapper's own words, spelled the same way however they were typed, and the command that it runs.
    fn split<'a>(&self, mut words: &'a [String]) -> Option<(Vec<String>, &'a [String])> {
        let mut own = Vec::new();
        while let [word, rest @ ..] = words
            && word.starts_with('-')
        {
            words = rest;
            if word == "--" {
                break;
            }
            if let Some(switch) = last_spelling(self.switches, word) {
                own.push(switch.to_owned());
                continue;
            }
            let (option, value) = option_value(self.options, word, &mut words)?;
            let value = if option == "--kill-after" { duration(value) } else { value.into() };
            own.push(format!("{option}={value}"));
        }
        own.sort_by(|one, other| one.split('=').next().cmp(&other.split('=').next()));
        own.insert(0, self.name.into());
        let (operands, inner) = words.split_at_checked(self.operands)?;
        own.extend(operands.iter().map(|word| if self.name == "timeout" { duration(word) } else { word.clone() }));
        Some((own, as_command(inner)?))
    }
}

/// Reads one of `options` as `-k 5`, `-k5`, `--kill 5` or `--kill=5`, and takes its value from `rest` if it is there.
fn option_value<'a>(options: &'static str, word: &'a str, rest: &mut &'a [String]) -> Option<(&'static str, &'a str)> {
    if let Some(option) = last_spelling(options, word) {
        return Some((option, rest.split_off_first()?));
    }
    let (name, value) = if word.starts_with("--") { word.split_once('=')? } else { word.split_at_checked(2)? };
    Some((last_spelling(options, name)?, value))
}

/// Gives one spelling to a duration as timeout(1) takes it. Any other word stays as it is.
fn duration(word: &str) -> String {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)];
    let with_unit = units.into_iter().find_map(|(unit, seconds)| Some((word.strip_suffix(unit)?, seconds)));
    let (number, seconds) = with_unit.unwrap_or((word, 1.0));
    let parsed = number.parse::<f64>().ok().and_then(|number| Duration::try_from_secs_f64(number * seconds).ok());
    parsed.map_or_else(|| word.into(), |duration| humantime::format_duration(duration).to_string())
}

fn file_name(program: &str) -> &str {
    Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or(program)
}

fn as_command(words: &[String]) -> Option<&[String]> {
    if words.first()?.starts_with('-') { None } else { Some(words) }
}

fn behind_env(mut words: &[String]) -> Option<(Vec<WrapperStep>, &[String])> {
    let mut steps = Vec::new();
    loop {
        let (word, mut rest) = words.split_first()?;
        match word.as_str() {
            "--" => {}
            "-" | "-i" | "--ignore-environment" => steps.push(WrapperStep::Env(EnvChange::Clear)),
            option if option.starts_with('-') => match option_value("-u|--unset -C|--chdir", option, &mut rest)? {
                ("--unset", name) => steps.push(WrapperStep::Env(EnvChange::Unset(name.into()))),
                (_, dir) => {
                    // Only the last one counts.
                    steps.retain(|step| !matches!(step, WrapperStep::Chdir(_)));
                    steps.push(WrapperStep::Chdir(dir.into()));
                }
            },
            other => match other.split_once('=') {
                Some((name, value)) => steps.push(WrapperStep::Env(EnvChange::Set(name.into(), value.into()))),
                None => return Some((steps, words)),
            },
        }
        words = rest;
    }
}

/// `preflight quota run` needs `--` before its command, and takes shared options anywhere before that.
fn behind_quota(words: &[String]) -> Option<&[String]> {
    let (own, inner) = words.split_at(words.iter().position(|word| word == "--")?);
    let subcommands = own.iter().filter(|word| matches!(word.as_str(), "quota" | "run"));
    if subcommands.take(2).eq(["quota", "run"]) { as_command(&inner[1..]) } else { None }
}

/// A script is understood if it is one command in which the shell expands nothing. A `cd` may come before it, and
/// redirections may follow it.
fn behind_shell(shell: &str, words: &[String]) -> Option<(Vec<WrapperStep>, Vec<String>)> {
    static SIMPLE: LazyLock<Regex> = LazyLock::new(|| {
        let word = r#"(?:[[:word:]./=:,@%+-]|'[^']*'|"[^"$`]*")+"#;
        let redirection = format!(r" +[0-9&]?(?:>>?|<)&? *{word}");
        let script =
            format!(r"\A *(?:cd +({word}) *(?:&&|;) *)?(?:exec +)?({word}(?: +{word})*?)(?:{redirection})* *\z");
        Regex::new(&script).expect("a tested pattern")
    });
    let (script, flags) = words.split_last()?;
    let letters = flags.iter().map(|flag| if flag == "--login" { Some("l") } else { flag.strip_prefix('-') });
    let letters: String = letters.collect::<Option<_>>()?;
    let is_understood = letters.contains('c') && letters.chars().all(|letter| "celux".contains(letter));
    if !is_understood || !AgentName::ALL.iter().any(|agent| script.contains(agent.as_str())) {
        return None;
    }
    let parts = SIMPLE.captures(script)?;
    let mut steps = Vec::new();
    if letters.contains('l') {
        steps.push(WrapperStep::Login(shell.into()));
    }
    if let Some(dir) = parts.get(1) {
        steps.push(WrapperStep::Chdir(shlex::split(dir.as_str())?.pop()?));
    }
    // `env` takes the assignments before a command as the shell does.
    Some((steps, [vec!["env".into()], shlex::split(&parts[2])?].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AGENT: AgentName = AgentName::ALL[0];

    fn of(line: &str) -> Invocation {
        let line = &line.replace("AGENT", AGENT.as_str());
        Invocation::of(&shlex::split(line).unwrap().into_iter().map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn finds_the_agent_behind_wrappers() {
        for line in [
            "/opt/AGENT exec 'a b'",
            "/usr/bin/env -i -u A --unset=B C=1 AGENT exec 'a b'",
            "timeout -k 5 --signal=INT --foreground 1h nice -n5 stdbuf -oL -e L AGENT exec 'a b'",
            "preflight -p team quota run glm --tokens 5 -- flock -w 3 lock taskset -c 0-1 nohup AGENT exec 'a b'",
            r#"sh -c "A=1 AGENT exec 'a b' >out.jsonl 2> err </dev/null""#,
            r#"bash -c 'exec timeout 5 AGENT exec "a b" 2>&1'"#,
            r#"bash --login -ec 'cd /srv && exec env --chdir=a AGENT exec "a b" &> f'"#,
        ] {
            let found = of(line);
            assert_eq!(found.agent(), Some(AGENT), "{line}");
            assert_eq!(found.arguments, ["exec", "a b"], "{line}");
        }
        assert_eq!(
            of("env A=1 timeout -s INT -k0.5m 60 nohup nice AGENT").limits,
            [&["timeout", "--kill-after=30s", "--signal=INT", "1m"][..], &["nice"]]
        );
    }

    #[test]
    fn stops_at_what_it_does_not_understand() {
        for (line, program) in [
            ("env -S AGENT", "env"),
            ("env A=1", "env"),
            ("timeout --new 5 AGENT", "timeout"),
            ("timeout 5 sudo AGENT", "sudo"),
            ("flock lock -c AGENT", "flock"),
            ("preflight run -- AGENT", "preflight"),
            ("sh -c 'AGENT -m $MODEL'", "sh"),
            ("sh -c 'AGENT exec; AGENT'", "sh"),
            ("sh -c 'echo AGENT'", "sh"),
            ("bash -ic AGENT", "bash"),
        ] {
            assert_eq!(of(line).program, program, "{line}");
        }
    }
}
