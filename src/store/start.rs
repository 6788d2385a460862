//! A package counts as installed only once its program starts.

use std::{path::PathBuf, time::Duration};

use super::{Builder, Provided, Recipe};
use crate::{
    Error, Result,
    host::{
        Command,
        command::{Exit, Output},
        parallel,
    },
    profile::AgentName,
};

/// An agent's first start on a busy machine can be slow.
const AGENT_TIMEOUT: Duration = Duration::from_secs(60);
/// Any other program that is still running by now has started, and is a server that takes no such option.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A proxy on a port where nothing can listen, which keeps a program from fetching news or reporting its start.
const NOWHERE: &str = "http://127.0.0.1:0";
const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

/// What the loader, node and Python say of a program that is not whole.
const LOAD_FAILURES: [&str; 7] = [
    "error while loading shared libraries",
    "symbol lookup error",
    "' not found (required by",
    "Cannot find module",
    "Cannot find package",
    "ModuleNotFoundError",
    "ImportError",
];

/// Starts one program of each package with `--version`, in an empty home and with none of the caller's variables.
pub fn test(builder: &Builder, recipe: &dyn Recipe, packages: &[Provided]) -> Result<()> {
    let tool = builder.store.tool(recipe.name());
    let needed: Vec<_> = recipe.needs().iter().map(|needed| builder.store.tool(needed.name())).collect();
    let results = parallel::map(packages, parallel::cores(), |package| {
        let Some(program) = main_program(package) else { return Ok(()) };
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let is_agent = AgentName::ALL.iter().any(|agent| agent.as_str() == name);
        let home = builder.scratch()?;
        // A conda prefix's `bin` has the dependencies' programs too, which are on no user's PATH.
        let own = recipe.conda_pins().is_none().then_some(&tool);
        let env = Builder::clean_env(home.path(), own.into_iter().chain(&needed).map(|dir| dir.join("bin")))?;
        let env = PROXIES.iter().fold(env, |env, name| env.with(name, NOWHERE));
        let command = Command::new(tool.join(program), &env).arg("--version").dir(home.path());
        let failure = match command.timeout(if is_agent { AGENT_TIMEOUT } else { TIMEOUT }).run() {
            Ok(output) if output.ok() || (!is_agent && has_started(&output)) => return Ok(()),
            Ok(output) => format!("`{name} --version` {}\n{}", output.exit, output.stderr_tail()),
            Err(error) => error.message,
        };
        Err(Error::new(format!("{} was unpacked, and does not start: {}", package.package, failure.trim_end())))
    });
    results.into_iter().collect()
}

/// The program that is named most like the package, or else the one with the shortest name.
fn main_program(package: &Provided) -> Option<&PathBuf> {
    package.programs.iter().min_by_key(|program| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        (name != package.package, !package.package.contains(&*name), name.len())
    })
}

/// A program may refuse `--version`, and has started all the same.
fn has_started(output: &Output) -> bool {
    let stderr = String::from_utf8_lossy(&output.stderr);
    !matches!(output.exit, Exit::Exited(126 | 127) | Exit::Signalled(_))
        && !LOAD_FAILURES.iter().any(|failure| stderr.contains(failure))
}
