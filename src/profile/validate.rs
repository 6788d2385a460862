//! Checks the rules for a merged profile that its types cannot express.

use std::path::{Component, Path};

use super::{AgentName, Mcp, Profile, provision, system};
use crate::{Error, Result, bail};

/// The limit for each table whose keys all go into one file, since every edit parses that file again.
const MAX_KEYS: usize = 2000;

/// An error, and the key that it is about.
type KeyError = (Vec<String>, Error);

fn at(key: &[&str], result: Result<()>) -> Result<(), KeyError> {
    result.map_err(|error| (key.iter().map(|part| (*part).to_owned()).collect(), error))
}

fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(message)) }
}

pub fn whole(profile: &Profile) -> Result<(), KeyError> {
    let settings = AgentName::ALL.map(|agent| (agent.as_str(), profile.keys_of(agent).len()));
    let others = [("env", profile.env.len()), ("secrets", profile.secrets.len()), ("mcp", profile.mcp.len())];
    for (table, keys) in others.into_iter().chain(settings).chain([("commands", profile.commands.len())]) {
        at(&[table], require(keys <= MAX_KEYS, &format!("[{table}] has {keys} keys, past the limit of {MAX_KEYS}")))?;
    }
    for (name, value) in &profile.env {
        at(&["env", name], variable(name, value))?;
        at(&["env", name], require(!profile.secrets.contains_key(name), "it is under [secrets] too"))?;
    }
    for name in profile.secrets.keys() {
        at(&["secrets", name], variable(name, ""))?;
    }
    for dir in &profile.run.path {
        at(&["run", "path"], host_path(dir))?;
        at(&["run", "path"], require(!dir.to_string_lossy().contains(':'), "PATH cannot hold a colon"))?;
    }
    for (table, path) in (profile.dirs.keys().map(|path| ("dirs", path)))
        .chain(profile.files.keys().map(|path| ("files", path)))
        .chain(profile.repos.keys().map(|path| ("repos", path)))
    {
        at(&[table, &path.to_string_lossy()], host_path(path))?;
    }
    for (path, file) in &profile.files {
        at(&["files", &path.to_string_lossy()], file.validate(path))?;
    }
    for (path, dir) in &profile.dirs {
        at(&["dirs", &path.to_string_lossy()], super::files::validate_for_sudo(path, dir.mode, dir.owner.as_deref()))?;
        at(
            &["dirs", &path.to_string_lossy(), "owner"],
            dir.owner.as_deref().map_or(Ok(()), super::files::validate_owner),
        )?;
    }
    for (path, repo) in &profile.repos {
        at(&["repos", &path.to_string_lossy()], repo.validate())?;
    }
    let packages = &profile.packages;
    at(&["run", "user"], profile.run.user.as_deref().map_or(Ok(()), provision::user_name))?;
    at(&["packages", "apt"], packages.apt.iter().try_for_each(|name| provision::apt_name(name)))?;
    at(&["packages", "snapshot"], packages.snapshot.iter().try_for_each(|line| provision::snapshot_line(line)))?;
    for (name, source) in &packages.sources {
        at(&["packages", "sources", name], source.validate(name))?;
    }
    for (name, deb) in &packages.deb {
        at(&["packages", "deb", name], deb.validate(name))?;
    }
    for (name, range) in &packages.npm {
        at(&["packages", "npm", name], provision::npm_package(name, range))?;
    }
    for (table, name, requirement) in profile.tools.entries() {
        let validate = match table {
            "conda" => super::tools::conda_package,
            "npm" => provision::npm_package,
            _ => super::tools::pypi_package,
        };
        at(&["tools", table, name], validate(name, requirement))?;
    }
    for (name, server) in &profile.mcp {
        at(&["mcp", name], transport(server))?;
        for (variable_name, value) in &server.env {
            at(&["mcp", name, "env", variable_name], variable(variable_name, value))?;
        }
        if let Some(unknown) = server.secrets.iter().find(|secret| !profile.secrets.contains_key(*secret)) {
            at(&["mcp", name, "secrets"], Err(Error::new(format!("`{unknown}` is not under [secrets]"))))?;
        }
    }
    for (name, command) in &profile.commands {
        at(&["commands", name], command.validate(profile))?;
    }
    if let Err(cycle) = profile.command_order() {
        at(&["commands", cycle.0[0], "after"], Err(cycle.into()))?;
    }
    for (name, account) in &profile.users {
        at(&["users", name], provision::user_name(name))?;
        at(&["users", name, "groups"], account.groups.iter().try_for_each(|group| system::group_name(group)))?;
        let keys = ["users", name, "authorized_keys"];
        at(&keys, require(account.authorized_keys.len() <= MAX_KEYS, &format!("the limit is {MAX_KEYS} keys")))?;
        at(&keys, account.keys().try_for_each(system::authorized_key))?;
    }
    for (name, service) in &profile.services {
        at(&["services", name], system::unit_name(name))?;
        at(&["services", name, "restart_on"], service.restart_on.iter().try_for_each(|path| host_path(path)))?;
        if let Some(unknown) = service.after.iter().find(|command| !profile.commands.contains_key(*command)) {
            at(&["services", name, "after"], Err(Error::new(format!("`{unknown}` is not under [commands]"))))?;
        }
    }
    for (name, provider) in &profile.provider {
        if let Err((field, error)) = provider.validate(profile) {
            at(&[&["provider", name], field.as_slice()].concat(), Err(error))?;
        }
    }
    for (model, price) in &profile.prices {
        if let Err((field, error)) = price.validate() {
            at(&[&["prices", model], field.as_slice()].concat(), Err(error))?;
        }
    }
    for (name, quota) in &profile.quota {
        at(&["quota", name], profile.validate_quota(name, quota))?;
    }
    if let Some(scorer) = &profile.scorer {
        at(&["scorer"], scorer.validate())?;
    }
    profile.checks.iter().try_for_each(|(name, options)| at(&["checks", name], options.validate(name)))
}

pub fn one_body() -> Error {
    Error::new("a file takes exactly one of `content`, `source`, `template`, `lines`, `link`, `secret` and `url`")
}

fn transport(server: &Mcp) -> Result<()> {
    let starts_a_process = server.args.is_some() || !server.env.is_empty() || !server.secrets.is_empty();
    require(server.command.is_none() || server.url.is_none(), "a server has a `command` or a `url`, not both")?;
    require(server.url.is_none() || !starts_a_process, "a server with a `url` takes no `args`, `env` or `secrets`")
}

fn variable(name: &str, value: &str) -> Result<()> {
    let well_formed = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !well_formed || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
        bail!("`{name}` cannot be a variable's name");
    } else if name == "PATH" && value.contains("$PATH") {
        return Err(Error::new("values are literal, so `$PATH` would not be expanded")
            .hint("to add folders, set run.path = [\"~/bin\"]"));
    }
    require(!value.contains('\0'), "a variable cannot hold a NUL")
}

fn host_path(path: &Path) -> Result<()> {
    require(path.is_absolute() || path.starts_with("~"), "a path on the host starts with `/` or `~/`")?;
    require(!path.components().any(|part| part == Component::ParentDir), "a path on the host cannot hold `..`")
}
