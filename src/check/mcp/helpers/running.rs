//! A server's command line and environment, once any wrapper and package runner have had their say.

use std::path::{Path, PathBuf};

use crate::{
    agent::{Server, Transport},
    host::{Env, fs, process::Invocation},
};

/// With one of these in its command line, a server does not see this machine's programs.
const ELSEWHERE: [&str; 7] = ["docker", "podman", "nerdctl", "ssh", "mcp-remote", "apptainer", "singularity"];

pub struct RunningServer<'a> {
    /// The words of its definition, and then those of each of its processes.
    words: Vec<&'a str>,
    pub env: &'a Env,
    pub dir: &'a Path,
}

impl<'a> RunningServer<'a> {
    /// `processes` are those that it had when it had listed its tools, each parent before its children.
    pub fn new(server: &'a Server, processes: &'a [Invocation]) -> Self {
        let Transport::Stdio { command, args, dir } = &server.transport else { unreachable!("it is a program") };
        let written = [command].into_iter().chain(args);
        let words = written.chain(processes.iter().flat_map(|process| &process.args)).map(String::as_str).collect();
        // A program that sets its title overwrites its environment as `/proc` shows it.
        let env = processes.iter().map(|process| &process.env).rfind(|env| env.get("PATH").is_some());
        Self { words, env: env.unwrap_or(&server.env), dir }
    }

    pub fn is_elsewhere(&self) -> bool {
        let names = |word: &&str| ELSEWHERE.iter().any(|name| is_name(word.rsplit('/').next().unwrap_or(word), name));
        self.words.iter().any(names)
    }

    /// The programs and packages in its command line, without their directories. No address is among them.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        let words = self.words.iter().filter(|word| !word.contains("://") && !word.starts_with('-'));
        words.filter_map(|word| word.rsplit('/').next())
    }

    /// Whether it is this program or package, of any version.
    pub fn is(&self, name: &str) -> bool {
        let is_installed = |word: &str| word.contains(&format!("node_modules/{name}/"));
        // Another server may be given a checkout of this one to work in.
        let is_program = |word: &str| {
            word.rsplit_once('/').is_some_and(|(_, file)| is_name(file, name))
                && fs::is_dir(&self.dir.join(word)) != Ok(true)
        };
        self.words.iter().any(|word| is_name(word, name) || is_installed(word) || is_program(word))
    }

    /// The value of the last of these options, which is empty for a switch. `--a-b` also stands for `--aB`.
    pub fn option(&self, names: &[&str]) -> Option<&'a str> {
        let letters = |name: &str| name.replace('-', "").to_ascii_lowercase();
        self.words.iter().enumerate().rev().find_map(|(at, word)| {
            let (name, attached) = word.split_once('=').map_or((*word, None), |(name, value)| (name, Some(value)));
            if !name.starts_with('-') || names.iter().all(|wanted| letters(wanted) != letters(name)) {
                return None;
            }
            let next = self.words.get(at + 1).copied().filter(|next| !next.starts_with('-'));
            Some(attached.or(next).unwrap_or_default())
        })
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.words.iter().any(|word| word.contains(text))
    }

    /// Reads a file of a package, found as node finds it from the server's script.
    pub fn read_dependency(&self, file: &str) -> Option<String> {
        let scripts = self
            .words
            .iter()
            .rev()
            .filter(|word| word.starts_with('/') && (word.contains("mcp") || word.contains("server")));
        let scripts = scripts.map(|word| fs::canonical(Path::new(word)));
        let mut dirs = scripts.flat_map(|script| script.ancestors().skip(1).map(Path::to_owned).collect::<Vec<_>>());
        dirs.find_map(|dir| fs::read_text(&dir.join("node_modules").join(file)).ok()?)
    }

    pub fn home(&self) -> PathBuf {
        self.env.get("HOME").unwrap_or("/").into()
    }
}

fn is_name(word: &str, name: &str) -> bool {
    word.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['@', '=']))
}
