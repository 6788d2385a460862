//! A conda channel on loopback, whose packages are shell scripts.

use std::{
    collections::BTreeMap,
    io::{Cursor, Write},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::support::{Machine, http, sha256};

/// What a package was built in, and so holds in place of the prefix.
pub const PLACEHOLDER: &str = "/build/placeholder_placeholder_placeholder_placeholder_placeholder_placeholder_placeholder_\
                               placeholder_placeholder_placeholder_placeholder_placeholder_placeholder_placeholder";

/// What the server does with one request for an archive, in place of answering it.
pub enum Fault {
    Status(u16),
    /// Sends half, and hangs up.
    Cut,
    /// Sends half, and then nothing.
    Stall,
    /// Sends other bytes of the same length.
    Swap,
}

#[derive(Default)]
struct State {
    records: Map<String, Value>,
    archives: BTreeMap<String, Vec<u8>>,
    /// By package, the next first.
    faults: Vec<(String, Fault)>,
    asked: Vec<String>,
    is_down: bool,
}

#[derive(Clone)]
pub struct Channel {
    /// What conda calls the channel alias.
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Channel {
    /// Starts one, and makes it the machine's mirror.
    pub fn new(m: &mut Machine) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let url = http::serve(move |asked, out| answer(&shared, &asked.target, out));
        m.set("CONDA_CHANNEL_ALIAS", &url);
        Self { url, state }
    }

    /// Publishes a package whose program `name` prints its name and version, from a file that it finds by its prefix.
    pub fn publish(&self, name: &str, version: &str, depends: &[&str]) {
        let program = format!("#!/bin/sh\nread -r line <{PLACEHOLDER}/share/{name}/version; echo \"$line\"\n");
        let files =
            [(format!("bin/{name}"), program), (format!("share/{name}/version"), format!("{name} {version}\n"))];
        self.publish_files(name, version, depends, &files);
    }

    /// Publishes a package of these files. Those in `bin` are executable.
    pub fn publish_files(&self, name: &str, version: &str, depends: &[&str], files: &[(String, String)]) {
        let mut record = json!({"name": name, "version": version, "build": "0", "build_number": 0, "depends": depends});
        let entry = |(path, text): &(String, String)| match text.contains(PLACEHOLDER) {
            true => {
                json!({"_path": path, "path_type": "hardlink", "file_mode": "text", "prefix_placeholder": PLACEHOLDER})
            }
            false => json!({"_path": path, "path_type": "hardlink"}),
        };
        let paths = json!({"paths_version": 1, "paths": Vec::from_iter(files.iter().map(entry))});
        let info = [("info/index.json".into(), record.to_string()), ("info/paths.json".into(), paths.to_string())];
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (part, files) in [("info", &info[..]), ("pkg", files)] {
            zip.start_file(format!("{part}-{name}.tar.zst"), zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(&zstd::encode_all(&tar_of(files)[..], 1).unwrap()).unwrap();
        }
        let archive = zip.finish().unwrap().into_inner();
        record["sha256"] = sha256(&archive).into();
        record["size"] = archive.len().into();
        let file = format!("{name}-{version}-0.conda");
        let mut state = self.state.lock();
        state.records.insert(file.clone(), record);
        state.archives.insert(file, archive);
    }

    pub fn fail_next(&self, name: &str, fault: Fault) {
        self.state.lock().faults.push((format!("{name}-"), fault));
    }

    /// While it is down, it refuses every request.
    pub fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    /// The archives that have been asked for since the last call, sorted.
    pub fn take_fetched(&self) -> Vec<String> {
        let mut asked = std::mem::take(&mut self.state.lock().asked);
        asked.sort();
        asked
    }
}

/// Names go in unchecked, as a hostile archive has them.
fn tar_of(files: &[(String, String)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(text.len() as u64);
        header.set_mode(if path.starts_with("bin/") { 0o755 } else { 0o644 });
        header.set_mtime(1_700_000_000);
        header.set_cksum();
        tar.append(&header, text.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

/// Every platform has the same packages, and `noarch` has none.
fn answer(shared: &Mutex<State>, target: &str, out: &mut dyn Write) {
    let file = target.rsplit('/').next().unwrap();
    let mut state = shared.lock();
    if state.is_down {
        return http::respond(out, "403 Down", "");
    } else if file == "repodata.json" {
        let records = if target.contains("/noarch/") { Map::new() } else { state.records.clone() };
        return http::respond(out, "200 OK", json!({"info": {}, "packages": {}, "packages.conda": records}));
    }
    let Some(mut archive) = state.archives.get(file).cloned() else { return http::respond(out, "404 No", "") };
    state.asked.push(file.into());
    let fault = state.faults.iter().position(|(start, _)| file.starts_with(start)).map(|at| state.faults.remove(at).1);
    drop(state);
    let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", archive.len());
    match fault {
        Some(Fault::Status(status)) => return http::respond(out, &format!("{status} No"), ""),
        Some(Fault::Cut | Fault::Stall) => archive.truncate(archive.len() / 2),
        Some(Fault::Swap) => archive.reverse(),
        None => {}
    }
    let _ = out.write_all(&[head.as_bytes(), &archive].concat());
    if matches!(fault, Some(Fault::Stall)) {
        std::thread::sleep(std::time::Duration::from_secs(120));
    }
}
