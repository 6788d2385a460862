//! What the kernel and `env` must find before a script can start.

use std::{io::Read, path::Path};

use super::fs;

/// The kernel reads no more of a first line (`BINPRM_BUF_SIZE`, since Linux 5.1).
const MAX_LINE: u64 = 256;

/// The programs that a script's `#!` line names: `/usr/bin/env` and `node`, say. Empty for a binary.
pub fn interpreters(script: &Path) -> Vec<String> {
    let mut start = Vec::new();
    // A program that may be run but not read cannot be a script that works.
    let _ = fs::attempt("read", "a read", script, || {
        fs::open(script, fs::OFlags::RDONLY)?.take(MAX_LINE).read_to_end(&mut start)
    });
    parse(&String::from_utf8_lossy(&start))
}

/// A carriage return stays part of the name, as it does for the kernel.
fn parse(start: &str) -> Vec<String> {
    const BLANK: [char; 2] = [' ', '\t'];
    let Some(line) = start.strip_prefix("#!").and_then(|rest| rest.split('\n').next()) else { return Vec::new() };
    let line = line.trim_matches(BLANK);
    let (program, argument) = line.split_once(BLANK).unwrap_or((line, ""));
    let argument = argument.trim_start_matches(BLANK);
    let searched = match argument.strip_prefix("-S") {
        _ if !program.ends_with("/env") => None,
        // Past an option or a new PATH, it is no longer certain what is searched for, or where.
        Some(words) => words.split_whitespace().find(|word| !word.contains('=') || word.starts_with("PATH=")),
        // The rest of the line is one argument, spaces and all.
        None => Some(argument),
    };
    let searched = searched.filter(|name| !name.starts_with('-') && !name.contains(['=', '$', '"', '\'']));
    [program].into_iter().chain(searched).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_first_line_as_linux_does() {
        for (start, names) in [
            ("\x7fELF", &[][..]),
            ("#! /bin/sh -e\necho", &["/bin/sh"]),
            ("#!/usr/bin/env node \n", &["/usr/bin/env", "node"]),
            ("#!/usr/bin/env node\r\n", &["/usr/bin/env", "node\r"]),
            ("#!/usr/bin/env node --harmony\n", &["/usr/bin/env", "node --harmony"]),
            ("#!/usr/bin/env -S A=1 node --no-warnings=DEP0040\n", &["/usr/bin/env", "node"]),
            ("#!/usr/bin/env -S PATH=/opt/bin node\n", &["/usr/bin/env"]),
        ] {
            assert_eq!(parse(start), names);
        }
    }
}
