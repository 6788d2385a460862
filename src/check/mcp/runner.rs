//! Servers that a package runner downloads as they start.

use crate::{
    agent::{Server, Transport},
    host::{fs, shebang},
};

/// A command such as `npx`, found in the way that a server is started.
pub struct PackageRunner {
    pub command: String,
    /// A package that has to be looked up at every start, and is downloaded again whenever it has changed.
    pub floating: Option<String>,
    /// Whether `host::command::offline` keeps it to its cache. If not, it must not be started under `--offline`.
    pub can_stay_offline: bool,
}

impl PackageRunner {
    /// The runner may be named in a shell's script, given as an argument or in a wrapper's file.
    pub fn of(server: &Server) -> Option<Self> {
        let Transport::Stdio { command, args, dir } = &server.transport else { return None };
        let words: Vec<_> =
            [command.as_str()].into_iter().chain(args.iter().flat_map(|arg| arg.split_whitespace())).collect();
        if let Some(runner) = Self::in_words(&words) {
            return Some(runner);
        }
        let program = server.env.which(command, dir)?;
        if !shebang::interpreters(&program).last()?.ends_with("sh") {
            return None;
        }
        let script = fs::read_text(&program).ok()??;
        let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
        let runners = lines.filter_map(|line| Self::in_words(&line.split_whitespace().collect::<Vec<_>>()));
        runners.min_by_key(|runner| runner.can_stay_offline)
    }

    fn in_words(words: &[&str]) -> Option<Self> {
        let (at, obeys) = (0..words.len()).find_map(|at| Some((at, can_use_cache(&words[at..])?)))?;
        let rest = &words[at..];
        // A runner hands a repository's address to git, which is not told.
        let is_repository = |word: &str| word.contains("git+") || word.starts_with("github:");
        Some(Self {
            command: rest[0].into(),
            floating: rest.iter().find(|word| word.ends_with("@latest") || is_repository(word)).map(|&it| it.into()),
            can_stay_offline: obeys && !rest.iter().any(|word| is_repository(word)),
        })
    }
}

/// `None` unless the words start a runner, and otherwise whether it would keep to its cache when offline.
fn can_use_cache(words: &[&str]) -> Option<bool> {
    let has = |flag: &str| words.contains(&flag);
    match (words[0].rsplit('/').next()?, words.get(1).copied().unwrap_or_default()) {
        ("npx" | "uvx" | "pnpx", _) | ("pnpm" | "yarn", "dlx") | ("npm", "exec" | "x") => Some(true),
        // pip keeps away from its index, and not from a package's own address.
        ("pip" | "pip3", "install") if words.iter().any(|word| word.contains("://")) => Some(false),
        ("pipx", "run") | ("uv", "tool") => Some(true),
        // These have a flag for it at best, and no variable.
        ("bunx", _) | ("bun", "x") => Some(has("--no-install")),
        ("deno", _) if words.iter().any(|word| word.starts_with("npm:") || word.starts_with("jsr:")) => {
            Some(has("--cached-only"))
        }
        ("docker" | "podman", "run") => Some(has("--pull=never")),
        ("nix", "run" | "shell") => Some(has("--offline")),
        _ => None,
    }
}
