//! The hosts that `-H` and `--hosts` name.

use std::{
    collections::{HashMap, hash_map::Entry},
    io::Read,
    path::Path,
};

use serde_json::{Map, Value};

use crate::{Error, Result, bail, host::fs, text};

const LARGEST_FILE: u64 = 16 << 20;
/// Every answer is kept for the report.
const MOST_HOSTS: usize = 10_000;

#[derive(Debug, PartialEq)]
pub struct Host {
    /// What `ssh` takes: an alias, `user@address` or `ssh://user@address:port`.
    pub destination: String,
    pub vars: Map<String, Value>,
}

impl Host {
    /// Each host once, in the order given: the file's first.
    pub fn list(destinations: &[String], file: Option<&Path>) -> Result<Vec<Self>> {
        let mut hosts = file.map(read).transpose()?.unwrap_or_default();
        for destination in destinations {
            if hosts.iter().all(|host| host.destination != *destination) {
                hosts.push(Self { destination: destination.clone(), vars: Map::new() });
            }
        }
        match file.filter(|_| hosts.is_empty()) {
            Some(file) => bail!("{} names no host", file.display()),
            None => Ok(hosts),
        }
    }

    /// `None` for a blank line or a comment.
    fn parse(line: &str) -> Result<Option<Self>> {
        let mut words = shlex::split(line).ok_or(Error::new("a quote is not closed"))?.into_iter();
        let Some(destination) = words.next() else { return Ok(None) };
        let assignment = |(place, word): (usize, String)| match word.split_once('=') {
            Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.into())),
            _ => Err(Error::new(format!("word {} is not NAME=VALUE", place + 2))
                .hint("give each host a line of its own, and put a value with spaces in quotes")),
        };
        Ok(Some(Self { destination, vars: words.enumerate().map(assignment).collect::<Result<_>>()? }))
    }
}

/// It may be a pipe, as in `--hosts <(list-my-vms)`.
fn read(path: &Path) -> Result<Vec<Host>> {
    let mut bytes = Vec::new();
    fs::attempt("read", "a read", path, || {
        fs::open(path, fs::OFlags::RDONLY)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)
    })?;
    if bytes.len() as u64 > LARGEST_FILE {
        bail!("{} is larger than the limit of {} MiB", path.display(), LARGEST_FILE >> 20);
    }
    fs::utf8(&bytes).and_then(parse).map_err(|error| error.at(path.display()))
}

fn parse(text: &str) -> Result<Vec<Host>> {
    let (mut hosts, mut places) = (Vec::<Host>::new(), HashMap::new());
    for (line, number) in text::without_bom(text).lines().zip(1..) {
        if line.contains(|c: char| c.is_control() && c != '\t') {
            let error = Error::new(format!("line {number} holds a control character"));
            return Err(error.hint("save the file as UTF-8, with LF or CRLF line ends"));
        }
        let Some(host) = Host::parse(line).map_err(|error| error.at(format!("line {number}")))? else { continue };
        match places.entry(host.destination.clone()) {
            Entry::Vacant(_) if hosts.len() == MOST_HOSTS => {
                let error = Error::new(format!("line {number} is past the limit of {MOST_HOSTS} hosts"));
                return Err(error.hint("split the file, or have machines provision themselves: preflight cloud-init"));
            }
            Entry::Vacant(place) => {
                place.insert((hosts.len(), number));
                hosts.push(host);
            }
            Entry::Occupied(first) if hosts[first.get().0] == host => {}
            Entry::Occupied(first) => {
                bail!("lines {} and {number} give {} different variables", first.get().1, host.destination)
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
        let hosts: Vec<_> = parse(text).unwrap().into_iter().map(|host| json!([host.destination, host.vars])).collect();
        assert_eq!(hosts, [json!(["vm-1", {"model": "a#b", "note": "$x \"y\""}]), json!(["me@vm-2", {}])]);
    }

    #[test]
    fn an_error_names_its_line() {
        for (text, message) in [
            ("a\nb c", "line 2: word 2 is not NAME=VALUE"),
            ("a x='1", "line 1: a quote is not closed"),
            ("a x=1\n\na x=2", "lines 1 and 3 give a different variables"),
            (
                &(0..=MOST_HOSTS).map(|n| format!("vm{n}\n")).collect::<String>(),
                "line 10001 is past the limit of 10000 hosts",
            ),
            ("a\rb\r", "line 1 holds a control character"),
        ] {
            assert_eq!(parse(text).unwrap_err().message, message);
        }
    }
}
