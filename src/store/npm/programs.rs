//! Links the programs of npm's packages, and makes the store's node run them whatever PATH is.

use std::{
    io::{BufRead, BufReader, Cursor, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::tool::Staged;
use crate::{
    Result,
    error::ErrorContext,
    host::{fs, location::open_file},
    profile::NESTED,
    store::conda::placeholder::shebang,
    text,
};

/// The kernel reads no more of a script's first line.
const MAX_LINE: u64 = 256;

/// Links each package's programs in the `.bin` of the `node_modules` that holds it.
pub fn link_all(staged: &Staged) -> Result<()> {
    for place in staged.graph.0.keys().filter(|place| *place != staged.package) {
        let parent = place.rsplit_once(NESTED).map(|(parent, _)| format!("{parent}{NESTED}")).unwrap_or_default();
        link(staged, place, &Path::new("lib/node_modules").join(parent).join(".bin"))?;
    }
    Ok(())
}

/// Links one package's programs in `bin`, and returns the links. All these paths are from the tool's directory. As in
/// npm, a program whose file is missing is passed over, and the first to take a name keeps it.
pub fn link(staged: &Staged, place: &str, bin: &Path) -> Result<Vec<PathBuf>> {
    let package = staged.dir(place);
    let mut links = Vec::new();
    for (name, file) in staged.graph.0[place].programs(&package)? {
        // An install script may have left a symlink to anywhere.
        let real = fs::canonical(&package.join(&file));
        if !fs::is_file(&real).unwrap_or(false) || !real.starts_with(fs::canonical(staged.root)) {
            continue;
        }
        prepare(&real, &staged.node.join("bin/node"))?;
        fs::create_open_dir(&staged.root.join(bin))?;
        let target = Path::new("lib/node_modules").join(place).join(file);
        fs::symlink(&relative(bin, &target), &staged.root.join(bin).join(&name))?;
        links.push(bin.join(name));
    }
    Ok(links)
}

/// The way from the directory `from` to `to`, which start at the same directory.
fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect()
}

/// Replaces a program with a copy, if it needs another first line or the right to be run.
fn prepare(file: &Path, node: &Path) -> Result<()> {
    let (mut line, mut rest) = (Vec::new(), BufReader::new(open_file(file)?));
    let read = rest.by_ref().take(MAX_LINE).read_until(b'\n', &mut line);
    read.context(|| format!("cannot read {}", file.display()))?;
    let rewritten = str::from_utf8(&line).ok().and_then(|line| first_line(line, &node.to_string_lossy()));
    let start = rewritten.map_or_else(|| line.clone(), String::into_bytes);
    if start == line && fs::stat(file)?.mode() & 0o100 != 0 {
        return Ok(());
    }
    fs::remove(file)?;
    fs::copy(&mut Cursor::new(start).chain(rest), &mut fs::create_new(file, 0o755)?, file).map(drop)
}

/// What a script's first line becomes, if it names node.
fn first_line(line: &str, node: &str) -> Option<String> {
    let line = text::without_bom(line).strip_prefix("#!")?.strip_suffix('\n')?;
    // It has been rewritten before.
    if line.contains(node) {
        return None;
    }
    let words: Vec<_> = line.split_whitespace().collect();
    let is_named = |word: &str, name: &str| word.rsplit('/').next() == Some(name);
    let at = words.iter().position(|word| !is_named(word, "env") && *word != "-S" && !word.contains('='))?;
    if !is_named(words[at], "node") && !is_named(words[at], "nodejs") {
        return None;
    }
    let variables: String = words[..at].iter().filter(|it| it.contains('=')).map(|it| format!("{it} ")).collect();
    let arguments = words[at + 1..].join(" ");
    // The kernel passes all that follows the interpreter as one argument.
    Some(match variables.is_empty() && !arguments.contains(' ') {
        true => format!("{}\n", shebang(node, &arguments)),
        false => format!("#!/usr/bin/env -S {variables}{} {arguments}\n", text::shell_word(node)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_node_leads_to_ours() {
        for (line, expected) in [
            ("#!/usr/bin/env node\r\n", Some("#!/our/node\n")),
            ("#! /usr/local/bin/node --harmony\n", Some("#!/our/node --harmony\n")),
            ("#!/usr/bin/env -S node --a=1 --b\n", Some("#!/usr/bin/env -S /our/node --a=1 --b\n")),
            ("#!/usr/bin/env -S A=1 node --b\n", Some("#!/usr/bin/env -S A=1 /our/node --b\n")),
            ("#!/bin/sh node\n", None),
            ("node\n", None),
        ] {
            assert_eq!(first_line(line, "/our/node").as_deref(), expected, "{line}");
        }
    }
}
