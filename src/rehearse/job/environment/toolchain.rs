//! The toolchains that a project uses, by the files that it holds.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{agent::workspace, change::Format, host::fs};

pub struct Toolchain {
    /// Any one of these files shows that it is used.
    pub markers: &'static [&'static str],
    /// Any one of these will do. The first is the usual one.
    pub programs: &'static [&'static str],
    /// The arguments with which its program shows that it can start, if that is quick.
    pub trial: Option<&'static str>,
    pub caches: &'static [Cache],
}

/// A directory that a program cannot work without writing to.
pub struct Cache {
    /// Where it is by default, as a shell expands it between double quotes.
    pub dir: &'static str,
    /// A command that prints where it really is. It is slow, so it runs only if the default cannot be written.
    pub ask: &'static str,
}

const fn cache(dir: &'static str, ask: &'static str) -> Cache {
    Cache { dir, ask }
}

const fn uses(
    markers: &'static [&'static str],
    programs: &'static [&'static str],
    caches: &'static [Cache],
) -> Toolchain {
    Toolchain { markers, programs, trial: None, caches }
}

pub const NODE: Toolchain =
    Toolchain { trial: Some("-p process.version"), ..uses(&["package.json"], &["node", "bun"], &[]) };
pub const PYTHON: Toolchain =
    uses(&["pyproject.toml", "setup.py", "requirements.txt", "Pipfile"], &["python3", "python"], &[]);
const NPM: Toolchain = uses(
    &["package.json"],
    &["npm"],
    &[cache("${npm_config_cache:-${NPM_CONFIG_CACHE:-$HOME/.npm}}", "npm config get cache")],
);
/// What takes npm's place.
const NODE_MANAGERS: [Toolchain; 3] = [
    uses(
        &["pnpm-lock.yaml"],
        &["pnpm", "corepack"],
        &[cache("${XDG_DATA_HOME:-$HOME/.local/share}/pnpm", "pnpm store path")],
    ),
    uses(
        &["yarn.lock"],
        &["yarn", "corepack"],
        &[cache("${YARN_CACHE_FOLDER:-${XDG_CACHE_HOME:-$HOME/.cache}/yarn}", "")],
    ),
    uses(&["bun.lock", "bun.lockb"], &["bun"], &[cache("${BUN_INSTALL_CACHE_DIR:-$HOME/.bun/install/cache}", "")]),
];
const UV: Toolchain =
    uses(&["uv.lock"], &["uv"], &[cache("${UV_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/uv}", "uv cache dir")]);
const OTHERS: [Toolchain; 7] = [
    uses(&["poetry.lock"], &["poetry"], &[cache("${POETRY_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/pypoetry}", "")]),
    Toolchain {
        trial: Some("--version"),
        ..uses(
            &["Cargo.toml"],
            &["cargo"],
            &[cache("${CARGO_HOME:-$HOME/.cargo}", ""), cache("${CARGO_TARGET_DIR:-.}", "")],
        )
    },
    Toolchain {
        trial: Some("version"),
        ..uses(
            &["go.mod"],
            &["go"],
            &[
                cache("${GOCACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/go-build}", "go env GOCACHE"),
                cache("${GOMODCACHE:-${GOPATH:-$HOME/go}/pkg/mod}", "go env GOMODCACHE"),
            ],
        )
    },
    uses(&["build.gradle", "build.gradle.kts"], &["java"], &[cache("${GRADLE_USER_HOME:-$HOME/.gradle}", "")]),
    uses(&["pom.xml"], &["java"], &[cache("$HOME/.m2", "")]),
    Toolchain { trial: Some("--version"), ..uses(&["Gemfile"], &["ruby"], &[]) },
    uses(&["composer.json"], &["php"], &[]),
];

/// A lock file, what marks an entry that must be downloaded, and the directory that the first download creates.
pub const FETCHED: [(&str, &str, &str); 2] = [
    ("Cargo.lock", "registry+", "${CARGO_HOME:-$HOME/.cargo}/registry"),
    ("go.sum", "h1:", "${GOMODCACHE:-${GOPATH:-$HOME/go}/pkg/mod}"),
];

/// The run's directory and the top of its repository.
pub struct Project {
    dirs: [PathBuf; 2],
}

impl Project {
    pub fn around(dir: &Path) -> Self {
        Self { dirs: [fs::canonical(dir), workspace::top_of(dir)] }
    }

    pub fn top(&self) -> &Path {
        &self.dirs[1]
    }

    pub fn find(&self, name: &str) -> Option<PathBuf> {
        self.dirs.iter().map(|dir| dir.join(name)).find(|path| fs::is_visible(path))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        fs::read_text(&self.find(name)?).ok()?.map(|text| crate::text::without_bom(&text).into())
    }

    /// Null if the file is missing or does not parse.
    pub fn tree(&self, name: &str, format: Format) -> Value {
        self.text(name).and_then(|text| format.parse(&text).ok()).unwrap_or_default()
    }

    /// Returns the file that shows that the project uses this toolchain.
    pub fn marker(&self, toolchain: &Toolchain) -> Option<&'static str> {
        toolchain.markers.iter().copied().find(|name| self.find(name).is_some())
    }

    /// Returns the toolchains that it uses, each with the file that shows it.
    pub fn toolchains(&self) -> Vec<(&'static Toolchain, &'static str)> {
        let used = |toolchain: &'static Toolchain| Some((toolchain, self.marker(toolchain)?));
        let manager = NODE_MANAGERS.iter().find_map(used).or_else(|| used(&NPM));
        // uv fetches a Python of its own.
        let python = used(&UV).or_else(|| used(&PYTHON));
        [used(&NODE), manager, python].into_iter().flatten().chain(OTHERS.iter().filter_map(used)).collect()
    }
}
