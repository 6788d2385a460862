//! The hosts that `-H` and `--hosts` name, and the result for each.

use std::{
    collections::{HashMap, hash_map::Entry},
    io::Read,
    path::Path,
};

use serde_json::{Map, Value};

use crate::{Error, Result, bail, fleet::WorkerResponse, host::fs, profile, text};

/// The name of this machine in a report.
pub const LOCAL: &str = "local";

const MAX_FILE_SIZE: u64 = 16 << 20;
/// Every response is kept for the report.
const MAX_HOSTS: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    /// What `ssh` takes: an alias, `user@address` or `ssh://user@address:port`.
    pub destination: String,
    /// A built-in name, or a path from the current directory.
    pub profile: Option<String>,
    pub vars: Map<String, Value>,
}

impl Host {
    /// Each host once, in the order given: the file's first.
    pub fn list(destinations: &[String], file: Option<&Path>) -> Result<Vec<Self>> {
        let mut hosts = file.map(read).transpose()?.unwrap_or_default();
        for destination in destinations {
            if hosts.iter().all(|host| host.destination != *destination) {
                hosts.push(Self { destination: destination.clone(), profile: None, vars: Map::new() });
            }
        }
        match file {
            Some(file) if hosts.is_empty() => bail!("{} names no host", file.display()),
            _ => Ok(hosts),
        }
    }

    /// `None` for a blank line or a comment. A profile's path starts at `dir`.
    fn parse(line: &str, dir: &Path) -> Result<Option<Self>> {
        let mut words = shlex::split(line).ok_or(Error::new("a quote is not closed"))?.into_iter().zip(1..);
        let Some((destination, _)) = words.next() else { return Ok(None) };
        let mut host = Self { destination, profile: None, vars: Map::new() };
        while let Some((word, place)) = words.next() {
            let reference = match word.split_once('=') {
                Some(("--profile", reference)) => reference.to_owned(),
                None if word == "-p" || word == "--profile" => words.next().unwrap_or_default().0,
                Some((name, value)) if !name.is_empty() => {
                    host.vars.insert(name.into(), value.into());
                    continue;
                }
                _ => {
                    return Err(Error::new(format!("word {place} is not NAME=VALUE")).hint(
                        "give each host a line of its own, put -p before its profile, and put a value with spaces in quotes",
                    ));
                }
            };
            if reference.is_empty() || host.profile.is_some() {
                bail!("a host takes one -p, with a built-in name or a path after it");
            }
            let path = || dir.join(&reference).components().as_path().display().to_string().replace("/./", "/");
            host.profile = Some(if profile::is_path(&reference) { path() } else { reference });
        }
        Ok(Some(host))
    }
}

/// One host's response, or why it gave none.
pub struct HostResult<D> {
    /// As the user named it, or [`LOCAL`].
    pub host: String,
    pub response: Result<WorkerResponse<D>>,
}

impl<D> HostResult<D> {
    pub fn local(response: WorkerResponse<D>) -> Self {
        Self { host: LOCAL.into(), response: Ok(response) }
    }

    /// How many paths and actions were changed, or would be. `None` if the work was cut short, so that nobody knows.
    pub fn changed(&self) -> Option<usize> {
        match &self.response {
            Ok(response) if !response.changes.cut_short => Some(response.changes.count()),
            Err(error) if !error.cut_short => Some(0),
            _ => None,
        }
    }
}

/// The file may be a pipe, as in `--hosts <(list-my-vms)`.
fn read(path: &Path) -> Result<Vec<Host>> {
    let mut bytes = Vec::new();
    fs::attempt("read", "a read", path, || {
        fs::open(path, fs::OFlags::RDONLY)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)
    })?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        bail!("{} is larger than the limit of {} MiB", path.display(), MAX_FILE_SIZE >> 20);
    }
    // A pipe has no folder of its own.
    let dir = path.parent().filter(|_| !fs::is_descriptor(path)).unwrap_or(Path::new(""));
    fs::utf8(&bytes).and_then(|text| parse(text, dir)).map_err(|error| error.at(path.display()))
}

fn parse(text: &str, dir: &Path) -> Result<Vec<Host>> {
    let mut hosts = Vec::<Host>::new();
    // For each destination, its index in `hosts` and its line.
    let mut places = HashMap::new();
    for (line, number) in text::without_bom(text).lines().zip(1..) {
        if line.contains(|c: char| c.is_control() && c != '\t') {
            let error = Error::new(format!("line {number} holds a control character"));
            return Err(error.hint("save the file as UTF-8, with LF or CRLF line ends"));
        }
        let Some(host) = Host::parse(line, dir).map_err(|error| error.at(format!("line {number}")))? else { continue };
        match places.entry(host.destination.clone()) {
            Entry::Vacant(_) if hosts.len() == MAX_HOSTS => {
                let error = Error::new(format!("line {number} is past the limit of {MAX_HOSTS} hosts"));
                return Err(error.hint("split the file, or have machines provision themselves: preflight cloud-init"));
            }
            Entry::Vacant(place) => {
                place.insert((hosts.len(), number));
                hosts.push(host);
            }
            Entry::Occupied(first) if hosts[first.get().0] == host => {}
            Entry::Occupied(first) => {
                let what = if hosts[first.get().0].profile == host.profile { "variables" } else { "profiles" };
                bail!("lines {} and {number} give {} different {what}", first.get().1, host.destination)
            }
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_as_people_save_it() {
        let text = "\u{feff}# it's the fleet\r\n\r\n vm-1\tmodel=a#b note='$x \"y\"' # why\r\nme@vm-2\r\nme@vm-2";
        let hosts: Vec<_> =
            parse(text, Path::new("")).unwrap().into_iter().map(|host| json!([host.destination, host.vars])).collect();
        assert_eq!(hosts, [json!(["vm-1", {"model": "a#b", "note": "$x \"y\""}]), json!(["me@vm-2", {}])]);
    }

    #[test]
    fn a_profiles_path_starts_at_the_file() {
        let text = "a -p vm\nb x=1 -p ./gpu.toml\nc --profile=/srv/p.toml\nd profile=a-variable";
        let profiles: Vec<_> = parse(text, Path::new("ops")).unwrap().into_iter().map(|host| host.profile).collect();
        assert_eq!(json!(profiles), json!(["vm", "ops/gpu.toml", "/srv/p.toml", null]));
    }

    #[test]
    fn an_error_names_its_line() {
        for (text, message) in [
            ("a\nb c", "line 2: word 2 is not NAME=VALUE"),
            ("a x='1", "line 1: a quote is not closed"),
            ("a x=1\n\na x=2", "lines 1 and 3 give a different variables"),
            (
                &(0..=MAX_HOSTS).map(|n| format!("vm{n}\n")).collect::<String>(),
                "line 10001 is past the limit of 10000 hosts",
            ),
            ("a -p", "line 1: a host takes one -p, with a built-in name or a path after it"),
            ("a -p vm\na -p codex", "lines 1 and 2 give a different profiles"),
            ("a\rb\r", "line 1 holds a control character"),
        ] {
            assert_eq!(parse(text, Path::new("")).unwrap_err().message, message);
        }
    }
}
