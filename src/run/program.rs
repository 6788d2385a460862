//! The conditions that come from the command line: which program ran, and how it was told to behave.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};

use super::{invocation::Invocation, workdir};
use crate::{
    agent::{Installation, Launch},
    fleet::EnvChange,
    host::{forwarder, fs},
    profile::AgentName,
    text::{self, printable, secret},
};

/// What stands for an argument that `--task` names.
const TASK: &str = "{task}";
/// The size in bytes above which an executable is not hashed.
const LARGE: u64 = 4 << 20;
/// How many scripts in a row are followed to an agent.
const MAX_FORWARDERS: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    /// The file name of the program behind all wrappers.
    name: String,
    /// The wrappers that limit it, such as `timeout 1h`.
    limits: Vec<String>,
    #[serde(flatten)]
    kind: ProgramKind,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum ProgramKind {
    Agent {
        agent: AgentName,
        /// All but the task and the form of the output. A file stands as a digest of its content.
        options: BTreeMap<String, Vec<String>>,
    },
    /// A program that is not understood, so that any of its words may be a condition.
    Other {
        arguments: Vec<String>,
        /// What wrappers do to its environment.
        env: Vec<String>,
        /// A digest of its file, or of its script if it is an interpreter. `None` if that cannot be read.
        digest: Option<String>,
    },
}

impl Program {
    /// `tasks` are the words that only say which task this is, and `start` is the directory that the program starts in.
    /// It must be called as the run's user.
    pub fn of(invocation: &Invocation, tasks: &[String], start: &Path, launch: &Launch) -> Self {
        let recorded = |words: &[String]| {
            let words: Vec<_> = words.iter().map(|word| printable(&without_task(word, tasks))).collect();
            secret::redact_command(&words).iter().map(|word| portable(word, launch)).collect::<Vec<_>>()
        };
        let kind = match invocation.agent() {
            Some(agent) => {
                let mut options = agent.flags(&recorded(&invocation.arguments)).recorded();
                for value in options.values_mut().flatten().filter(|value| value.contains(['/', '.'])) {
                    if let Some(digest) = digest_of_file(&start.join(expand_placeholders(value, launch))) {
                        *value = format!("file:{digest}");
                    }
                }
                ProgramKind::Agent { agent, options }
            }
            None => ProgramKind::Other {
                arguments: recorded(&invocation.arguments),
                env: recorded(&invocation.env().filter_map(env_word).collect::<Vec<_>>()),
                digest: digest_of_code(invocation, start, launch),
            },
        };
        let limits = invocation.limits.iter().map(|words| recorded(words).join(" ")).collect();
        Self { name: text::safe(invocation.name()), limits, kind }
    }
}

/// A program that has an agent's name, and is not that agent's own installation, which its version would describe.
pub struct Substitute {
    pub digest: Option<String>,
    /// Whether it may give the agent any flags and variables. If not, it is the agent's binary, copied into place.
    pub is_wrapper: bool,
}

impl Substitute {
    pub fn find(install: &Installation) -> Option<Self> {
        let mut program = install.program.clone()?;
        for _ in 0..MAX_FORWARDERS {
            if install.stated_version(&program).is_some() {
                return None;
            }
            let Some(target) = forwarder::target(&program) else { break };
            program = target;
        }
        // A version manager's shim is a link to the manager, which has another name.
        let real = fs::canonical(&program);
        let is_named = real.file_name().is_some_and(|name| name.to_string_lossy().starts_with(install.agent.as_str()));
        let is_copy = is_named && fs::stat(&program).is_ok_and(|file| file.len() > LARGE);
        Some(Self { digest: digest_of_executable(&program), is_wrapper: !is_copy })
    }
}

fn without_task(word: &str, tasks: &[String]) -> String {
    let is_task = |text: &str| tasks.iter().any(|task| task == text);
    match word.split_once('=') {
        _ if is_task(word) => TASK.into(),
        Some((name, value)) if is_task(value) => format!("{name}={TASK}"),
        _ => word.into(),
    }
}

/// Returns `None` for a key, which is no condition.
fn env_word(change: &EnvChange) -> Option<String> {
    match change {
        EnvChange::Clear => Some("--ignore-environment".into()),
        EnvChange::Unset(name) => Some(format!("--unset={name}")),
        EnvChange::Set(name, _) if secret::is_secret_name(name) => None,
        EnvChange::Set(name, value) => Some(format!("{name}={value}")),
    }
}

/// The directories whose paths differ between machines and worktrees, and what stands for each.
fn placeholders(launch: &Launch) -> [(&'static str, &Path); 2] {
    [("{workspace}", &launch.workspace), ("{home}", &launch.user.home)]
}

/// Takes the paths of the workspace and the home out of `text`.
pub fn portable(text: &str, launch: &Launch) -> String {
    let mut text = text.to_owned();
    for (name, dir) in placeholders(launch).into_iter().filter(|(_, dir)| dir.parent().is_some()) {
        text = text.replace(&*dir.to_string_lossy(), name);
    }
    text
}

fn expand_placeholders(text: &str, launch: &Launch) -> String {
    placeholders(launch).iter().fold(text.into(), |text, (name, dir)| text.replace(name, &dir.to_string_lossy()))
}

/// Returns a hash that is long enough to tell two values apart, and too short to confirm a guess at one among many.
pub fn digest(bytes: &[u8]) -> String {
    text::sha256(bytes)[..8].into()
}

/// Returns `None` unless `path` is a regular file that can be read. Nothing else is opened: that would disturb the
/// writer of a named pipe.
fn digest_of_file(path: &Path) -> Option<String> {
    if !fs::is_file(path).ok()? {
        return None;
    }
    Some(digest(&fs::read(path).ok()??))
}

fn digest_of_code(invocation: &Invocation, start: &Path, launch: &Launch) -> Option<String> {
    const INTERPRETERS: [&str; 9] = ["bash", "bun", "dash", "deno", "node", "perl", "python", "ruby", "sh"];
    let language = invocation.name().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if INTERPRETERS.contains(&language)
        && let Some(script) = invocation.arguments.iter().find(|word| !word.starts_with('-') && *word != "run")
        && let Some(digest) = digest_of_file(&start.join(script))
    {
        return Some(digest);
    }
    digest_of_executable(&launch.env.which(&invocation.program, &workdir::of_program(invocation, start))?)
}

/// A large executable is known by its size, which changes with nearly every build. Hashing it would take longer than
/// all the checks.
fn digest_of_executable(file: &Path) -> Option<String> {
    match fs::metadata(file).ok()??.len() {
        size if size > LARGE => Some(format!("{size} bytes")),
        _ => digest_of_file(file),
    }
}
