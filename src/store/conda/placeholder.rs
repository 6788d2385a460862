//! A conda package is built in a long directory, whose path some of its files hold. Installing puts ours there.

use memchr::memmem;

use crate::{Error, Result};

/// The longest first line that every kernel reads whole.
const MAX_SHEBANG: usize = 127;

fn replace_all(bytes: &[u8], placeholder: &[u8], prefix: &[u8]) -> Vec<u8> {
    let (mut replaced, mut start) = (Vec::with_capacity(bytes.len()), 0);
    for found in memmem::find_iter(bytes, placeholder) {
        replaced.extend(&bytes[start..found]);
        replaced.extend(prefix);
        start = found + placeholder.len();
    }
    replaced.extend(&bytes[start..]);
    replaced
}

pub fn in_text(bytes: &[u8], placeholder: &str, prefix: &str) -> Vec<u8> {
    let Some(line) = bytes.strip_prefix(format!("#!{placeholder}").as_bytes()) else {
        return replace_all(bytes, placeholder.as_bytes(), prefix.as_bytes());
    };
    let (line, rest) = line.split_at(memchr::memchr(b'\n', line).unwrap_or(line.len()));
    let line = String::from_utf8_lossy(line);
    let (program, arguments) = line.split_once(' ').unwrap_or((&line, ""));
    let mut replaced = shebang(&format!("{prefix}{program}"), arguments).into_bytes();
    replaced.extend(replace_all(rest, placeholder.as_bytes(), prefix.as_bytes()));
    replaced
}

/// The start of a script that `interpreter` runs, without its last newline. Where the kernel could not read the path,
/// for its length or a space, `env` splits the line, or else the shell starts a Python.
pub fn shebang(interpreter: &str, arguments: &str) -> String {
    let plain = format!("#!{interpreter} {arguments}").trim_end().to_owned();
    let name = interpreter.rsplit('/').next().unwrap_or_default();
    let quoted = crate::text::shell_word(interpreter);
    if plain.len() <= MAX_SHEBANG && !interpreter.contains(char::is_whitespace) {
        plain
    } else if name.starts_with("python") {
        // To Python, the second line and the third are one string.
        format!("#!/bin/sh\n'''exec' {quoted} {arguments} \"$0\" \"$@\"\n' '''")
    } else {
        // Linux 5.1 raised the limit to 255.
        format!("#!/usr/bin/env -S {quoted} {arguments}").trim_end().to_owned()
    }
}

/// Each C string that holds the placeholder is shortened, and padded with NULs, so that nothing else moves.
pub fn in_binary(bytes: &mut [u8], placeholder: &str, prefix: &str) -> Result<()> {
    if prefix.len() > placeholder.len() {
        return Err(Error::new(format!(
            "the store's path is too long for it, by {} bytes",
            prefix.len() - placeholder.len()
        ))
        .hint("set XDG_DATA_HOME to a shorter one"));
    }
    let finder = memmem::Finder::new(placeholder);
    let mut rest = bytes;
    while let Some(start) = finder.find(rest) {
        let length = memchr::memchr(0, &rest[start..]).unwrap_or(rest.len() - start);
        let (string, after) = rest[start..].split_at_mut(length);
        let mut replaced = replace_all(string, placeholder.as_bytes(), prefix.as_bytes());
        replaced.resize(length, 0);
        string.copy_from_slice(&replaced);
        rest = after;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_keeps_its_length_and_each_string_its_start() {
        let mut bytes = *b"x/placeholder/a:/placeholder/b\0y\0/placeholder";
        in_binary(&mut bytes, "/placeholder", "/our/place").unwrap();
        assert_eq!(&bytes, b"x/our/place/a:/our/place/b\0\0\0\0\0y\0/our/place\0\0");
        assert!(in_binary(&mut bytes, "/short", "/much/longer").is_err());
    }

    #[test]
    fn a_script_starts_whatever_the_path() {
        let replaced = |prefix| String::from_utf8(in_text(b"#!/old/bin/perl -w\n/old/lib", "/old", prefix)).unwrap();
        assert_eq!(replaced("/new"), "#!/new/bin/perl -w\n/new/lib");
        assert_eq!(replaced("/a b"), "#!/usr/bin/env -S '/a b/bin/perl' -w\n/a b/lib");
    }
}
