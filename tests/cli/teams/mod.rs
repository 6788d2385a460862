//! Profiles that are shared: imports from git, the pins of imports, variables, and a profile for each host.

mod fleet;
mod imports;
mod pins;
mod variables;

use crate::support::{Machine, Ran};

/// A command on what a profile declares, with a JSON report.
fn run(m: &Machine, words: &[&str]) -> Ran {
    m.preflight(&[words, &["--only", "file,env,command,package,repo,tool", "--format", "json"]].concat())
}

/// The command is refused, with each of these words.
#[track_caller]
fn refuses(m: &Machine, command: &[&str], words: &[&str]) {
    let stderr = run(m, command).expect(2).stderr;
    assert!(words.iter().all(|word| stderr.contains(word)) && !stderr.contains("hunter2"), "{stderr}");
}

/// Commits these files to the repository `~/NAME`, which is made if need be, and returns its URL.
fn commit(m: &Machine, name: &str, files: &[(&str, &str)]) -> String {
    for (path, text) in files {
        m.write(format!("~/{name}/{path}"), text);
    }
    m.sh(&format!("cd ~/{name}; git init -qb main; git add .; git -c user.name=a -c user.email=a@b commit -qm next"))
        .expect(0);
    format!("file://{}", m.path(format!("~/{name}")).display())
}

fn import(url: &str, path: &str) -> String {
    format!("{{ git = '{url}', rev = 'main', path = '{path}' }}")
}
