//! Parses the arguments that the launcher passes to an agent.

use std::collections::BTreeMap;

use super::{Origin, Sourced};

/// What is known of an agent's command line. Names are separated by spaces, and the spellings of one name by `|`.
///
/// An option that is not listed takes every word up to the next option. So a receipt may record a prompt as that
/// option's value, but never misses a value.
pub struct CommandLine {
    pub subcommands: &'static str,
    /// The options that take no value.
    pub switches: &'static str,
    /// The options that take exactly one.
    pub single: &'static str,
    /// The options that are known to take every word up to the next option.
    pub lists: &'static str,
    /// The subcommands that do something else than a task, and have options of their own.
    pub other_commands: &'static str,
    /// What a rehearsal leaves out, since it gives the task, limits it, continues another, or differs in every run.
    pub not_rehearsed: &'static str,
    /// The options that a receipt leaves out: those that only give the task, name the session or say how to print,
    /// and the model and the directory, which it records as the agent resolves them.
    pub not_recorded: &'static str,
    /// The spellings of the option that names the directory to work in, the long one last.
    pub dir_options: &'static [&'static str],
    /// The options that put a part of the run out of a receipt's sight, and what that part is.
    pub untracked: Option<(&'static [&'static str], &'static str)>,
}

/// [`CommandLine::untracked`] for an agent that has `--worktree`.
pub(super) const WORKTREE: (&[&str], &str) =
    (&["-w", "--worktree"], "the worktree that the agent makes or chooses for itself");

/// The subcommands and options before any `--`, in order.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    flags: Vec<Flag>,
    /// Whether the first word that is no option names one of [`CommandLine::other_commands`].
    is_other_command: bool,
}

#[derive(Debug, Clone)]
struct Flag {
    /// As it was typed.
    name: String,
    /// The name under which a receipt records it, if it does.
    recorded_as: Option<String>,
    values: Vec<String>,
    /// Whether the value is in the same word, as in `--config=x` and `-cx`.
    is_joined: bool,
    /// The words that give it in a rehearsal.
    rehearsed_as: Vec<String>,
}

impl Flags {
    pub fn parse(syntax: &CommandLine, words: &[String]) -> Self {
        let mut flags: Vec<Flag> = Vec::new();
        let mut is_other_command = None;
        let mut words = words.iter().take_while(|word| *word != "--").peekable();
        while let Some(word) = words.next() {
            let (name, joined) = match word.split_at_checked(2) {
                _ if !word.starts_with('-') => (word.as_str(), None),
                Some((short, value)) if !value.is_empty() && last_spelling(syntax.single, short).is_some() => {
                    (short, Some(value.strip_prefix('=').unwrap_or(value)))
                }
                _ => word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value))),
            };
            let bare = last_spelling(syntax.switches, name).or(last_spelling(syntax.subcommands, name));
            let single = last_spelling(syntax.single, name);
            let values = match joined {
                Some(value) => vec![value.into()],
                None if bare.is_some() => Vec::new(),
                None if single.is_some() => Vec::from_iter(words.next().cloned()),
                // This word is part of the task.
                None if !word.starts_with('-') || word == "-" => {
                    is_other_command.get_or_insert(last_spelling(syntax.other_commands, word).is_some());
                    continue;
                }
                None => std::iter::from_fn(|| words.next_if(|word| !word.starts_with('-'))).cloned().collect(),
            };
            let long = bare.or(single).unwrap_or(name);
            let recorded_as = last_spelling(syntax.not_recorded, long).is_none().then(|| long.into());
            let list = last_spelling(syntax.lists, name);
            let rehearsed_as = match joined {
                _ if last_spelling(syntax.not_rehearsed, list.unwrap_or(long)).is_some() => Vec::new(),
                Some(_) => vec![word.clone()],
                None if !word.starts_with('-') => {
                    is_other_command.get_or_insert(false);
                    vec![long.into()]
                }
                None if single.or(list).is_some() => [word].into_iter().chain(&values).cloned().collect(),
                // The words after an option that we do not know may be the task.
                None => {
                    let value = values.first().filter(|value| !value.contains(char::is_whitespace));
                    [word].into_iter().chain(value).cloned().collect()
                }
            };
            // `run` adds the directory in full, and an agent refuses to be given two.
            if syntax.dir_options.contains(&name) {
                let earlier = flags.iter_mut().filter(|flag| syntax.dir_options.contains(&flag.name.as_str()));
                earlier.for_each(|flag| flag.rehearsed_as.clear());
            }
            flags.push(Flag { name: name.into(), recorded_as, values, is_joined: joined.is_some(), rehearsed_as });
        }
        Self { flags, is_other_command: is_other_command == Some(true) }
    }

    /// Whether they give the agent work for a model, as opposed to asking for its version, say.
    pub fn start_a_job(&self) -> bool {
        !self.is_other_command && !self.mentions(&["-h", "--help", "-v", "-V", "--version"])
    }

    /// Whether a switch is on. `--switch=false` is not.
    pub fn has(&self, names: &[&str]) -> bool {
        self.uses(names).any(|flag| !flag.is_joined)
    }

    /// Returns `value`, with the first of `names` that is on as its origin.
    pub fn implied<T>(&self, names: &[&str], value: T) -> Option<Sourced<T>> {
        let name = names.iter().find(|name| self.has(&[name]))?;
        Some(Sourced { value, origin: Origin::Flag((*name).into()) })
    }

    /// Whether an option is given at all, with a value or without.
    pub fn mentions(&self, names: &[&str]) -> bool {
        self.uses(names).next().is_some()
    }

    /// Returns the value of each use of an option.
    pub fn values(&self, names: &[&str]) -> Vec<&str> {
        self.uses(names).filter_map(|flag| flag.values.first()).map(String::as_str).collect()
    }

    /// Returns the value of its last use.
    pub fn value(&self, names: &[&str]) -> Option<&str> {
        self.values(names).pop()
    }

    /// Returns [`value`](Self::value), with the last of `names` as its origin.
    pub fn sourced(&self, names: &[&str]) -> Option<Sourced<String>> {
        Some(Sourced { value: self.value(names)?.into(), origin: Origin::Flag((*names.last()?).into()) })
    }

    /// Returns all the values of an option that takes every word up to the next one.
    pub fn lists(&self, names: &[&str]) -> Vec<&str> {
        self.uses(names).flat_map(|flag| &flag.values).map(String::as_str).collect()
    }

    /// Returns the subcommands and options that a receipt records, each with its values.
    pub fn recorded(self) -> BTreeMap<String, Vec<String>> {
        let mut recorded = BTreeMap::<_, Vec<_>>::new();
        for flag in self.flags {
            if let Some(name) = flag.recorded_as {
                recorded.entry(name).or_default().extend(flag.values);
            }
        }
        recorded
    }

    /// Returns the words with which a rehearsal starts the agent: all that say how it works, and none of the task.
    pub fn rehearsed(self) -> Vec<String> {
        if self.is_other_command {
            return Vec::new();
        }
        self.flags.into_iter().flat_map(|flag| flag.rehearsed_as).collect()
    }

    fn uses(&self, names: &[&str]) -> impl Iterator<Item = &Flag> {
        self.flags.iter().filter(|flag| names.contains(&flag.name.as_str()))
    }
}

/// Returns the last spelling of `word`, if `names` lists it in the manner of a [`CommandLine`].
pub fn last_spelling(names: &'static str, word: &str) -> Option<&'static str> {
    names.split_whitespace().find(|name| name.split('|').any(|spelling| spelling == word))?.rsplit('|').next()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::profile::AgentName::{self, Claude, Codex, Gemini, Opencode};

    fn parse(agent: AgentName, line: &str) -> Flags {
        agent.flags(&shlex::split(line).unwrap())
    }

    #[test]
    fn every_spelling_is_read() {
        let flags = parse(Codex, "exec -c a=1 -cb=2 --config=c=3 --configure x --tools one two -v -- -c d=4");
        assert_eq!(flags.values(&["-c", "--config"]), ["a=1", "b=2", "c=3"]);
        assert_eq!(flags.lists(&["--tools"]), ["one", "two"]);
    }

    #[test]
    fn a_rehearsal_gets_the_flags_without_the_task() {
        for (agent, line, expected) in [
            (Codex, "-a never e -sread-only -o last.txt 'fix it' -i a.png", "-a never exec -sread-only"),
            (Codex, "exec resume --last --new 'fix it'", "exec --new"),
            (Codex, "exec login --new value", "exec --new value"),
            (Codex, "mcp list --json", ""),
            (Codex, "exec -C sub task --cd=/repo/sub", "exec --cd=/repo/sub"),
            (Gemini, "--include-directories sub task", "--include-directories sub"),
            (
                Claude,
                "-p task --max-turns 1 -r id --allowedTools 'Bash(git *)' Edit",
                "-p --allowedTools 'Bash(git *)' Edit",
            ),
            (Gemini, "-y -p task --session-id=7", "-y"),
            (Opencode, "run -m a/b -f x.txt --title t -- fix it", "run -m a/b"),
        ] {
            assert_eq!(parse(agent, line).rehearsed(), shlex::split(expected).unwrap(), "{line}");
        }
    }

    #[test]
    fn the_task_and_the_form_of_the_output_are_not_recorded() {
        for (agent, line, expected) in [
            (
                Codex,
                "e --json -s read-only -c a=1 --config=b=2 -m x -Cdir task",
                json!({"exec": [], "--sandbox": ["read-only"], "--config": ["a=1", "b=2"]}),
            ),
            (
                Claude,
                "-p task --max-turns 5 --allowedTools A B --verbose",
                json!({"--print": [], "--max-turns": ["5"], "--allowedTools": ["A", "B"]}),
            ),
            (Claude, "--new a b -- --task", json!({"--new": ["a", "b"]})),
            (Gemini, "-y -o json -p task", json!({"--yolo": []})),
            (Opencode, "run --format json fix the bug", json!({"run": []})),
        ] {
            assert_eq!(json!(parse(agent, line).recorded()), expected, "{line}");
        }
    }
}
