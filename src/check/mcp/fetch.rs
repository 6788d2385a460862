//! Servers that a package runner downloads as they start.

use crate::agent::Transport;

/// What npm, uv, pip, yarn, corepack and go say when they lack a package and have been told to stay offline.
const CACHE_MISSES: [&str; 8] = [
    "ENOTCACHED",
    "only-if-cached",
    "network was disabled",
    "Network connectivity is disabled",
    "No matching distribution found",
    "blocked because of your configuration settings",
    "Network access disabled by the environment",
    "GOPROXY=off",
];

pub struct Fetch {
    pub command: String,
    /// A package that has to be looked up at every start, and is downloaded again whenever it has changed.
    pub floating: Option<String>,
    /// Whether `host::command::offline` keeps it to its cache. If not, it must not be started under `--offline`.
    pub can_stay_offline: bool,
}

impl Fetch {
    /// The runner may be named in a shell's script.
    pub fn of(transport: &Transport) -> Option<Self> {
        let Transport::Stdio { command, args, .. } = transport else { return None };
        let words: Vec<_> =
            [command.as_str()].into_iter().chain(args.iter().flat_map(|arg| arg.split_whitespace())).collect();
        let (at, obeys) = (0..words.len()).find_map(|at| Some((at, runner(&words[at..])?)))?;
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
fn runner(words: &[&str]) -> Option<bool> {
    let has = |flag: &str| words.contains(&flag);
    match (words[0].rsplit('/').next()?, words.get(1).copied().unwrap_or_default()) {
        ("npx" | "uvx" | "pnpx", _) | ("pnpm" | "yarn", "dlx") | ("npm", "exec" | "x") => Some(true),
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

/// Whether a server's last words are those of a runner that was kept offline, perhaps behind a wrapper script.
pub fn is_cache_miss(words: &str) -> bool {
    CACHE_MISSES.iter().any(|miss| words.contains(miss))
}
