//! Cuts a file, a pipe or a gzip stream into records, in memory that does not grow with the trace.

use std::{
    io::{self, BufRead, BufReader, Read},
    os::fd::AsFd,
    path::Path,
};

use flate2::bufread::MultiGzDecoder;
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use serde_json::value::RawValue;

use super::{indented::IndentedObjects, json::lossy};
use crate::{
    Error, Result, bail,
    error::{ErrorContext, ErrorKind},
    host::{fs, location, watch::WatchedFile},
    text,
};

/// The longest line, and the largest JSON document that is not one record to a line.
pub const MAX_RECORD: u64 = 256 << 20;
const BUFFER: usize = 64 << 10;
const LEAST_BUFFER: usize = 4 << 10;

/// Opens a file, or standard input for `-`. A pipe may be silent for as long as its writer likes; a disk may not.
pub fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == "-" {
        return Ok(Box::new(BufReader::with_capacity(BUFFER, io::stdin())));
    }
    let WatchedFile(file, _) = location::open_file(path)?;
    let metadata = fs::attempt("read", "a look-up", path, || file.metadata())?;
    if metadata.is_file() {
        // A buffer is zeroed before its first use, and most traces are small.
        let capacity = (metadata.len() as usize).clamp(LEAST_BUFFER, BUFFER);
        return Ok(Box::new(BufReader::with_capacity(capacity, WatchedFile(file, path.into()))));
    }
    // A named pipe reads as empty until it has had a writer, which `poll` waits for.
    let wait = || {
        poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))
    };
    wait().context(|| format!("cannot read {}", path.display()))?;
    Ok(Box::new(BufReader::with_capacity(BUFFER, file)))
}

/// Returns `None` for what can be read only once, such as a pipe.
pub fn open_file(path: &Path) -> Result<Option<WatchedFile>> {
    if path == "-" || !fs::stat(path)?.is_file() {
        return Ok(None);
    }
    location::open_file(path).map(Some)
}

/// Gives `each` every record that is not blank, with its line number, for as long as it returns true.
pub fn records(mut input: impl BufRead, each: &mut dyn FnMut(u64, &str) -> bool) -> Result<()> {
    if is_gzip(&mut input)? {
        return uncompressed(&mut gunzip(input), each);
    }
    uncompressed(&mut input, each)
}

pub fn is_gzip(input: &mut dyn BufRead) -> Result<bool> {
    Ok(peek(input)?.starts_with(&[0x1f, 0x8b]))
}

pub fn gunzip(input: impl BufRead) -> impl BufRead {
    BufReader::with_capacity(BUFFER, MultiGzDecoder::new(input))
}

fn uncompressed(input: &mut dyn BufRead, each: &mut dyn FnMut(u64, &str) -> bool) -> Result<()> {
    if peek(input)?.starts_with("\u{feff}".as_bytes()) {
        input.consume(3);
    }
    let start = peek(input)?;
    if start.get(257..262) == Some(b"ustar") {
        return Err(not_a_trace("it is a tar archive; unpack it, and give the folder"));
    }
    if start[..start.len().min(4096)].contains(&0) && memchr::memmem::find(start, b"{\"").is_none() {
        return Err(not_a_trace("it is binary, UTF-16, or compressed with something other than gzip"));
    }
    let start = start.trim_ascii_start();
    let is_list = start.strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"));
    if is_list || start.starts_with(b"{\n") || start.starts_with(b"{\r") {
        document(input, each)
    } else {
        lines(input, each)
    }
}

pub fn not_a_trace(why: &str) -> Error {
    Error::new(format!("not a trace: {why}")).with_kind(ErrorKind::NotATrace)
}

/// Returns what is buffered, or nothing at the end. A gzip stream that a kill cut short just ends there.
pub fn peek(input: &mut dyn BufRead) -> Result<&[u8]> {
    match input.fill_buf() {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(&[]),
        filled => filled.context(|| "cannot read it"),
    }
}

fn lines(input: &mut dyn BufRead, each: &mut dyn FnMut(u64, &str) -> bool) -> Result<()> {
    let mut give = |number, line: &[u8]| line.trim_ascii().is_empty() || each(number, &lossy(line.trim_ascii()));
    let mut objects = IndentedObjects::default();
    let mut number = 1;
    let mut unfinished = Vec::new();
    loop {
        let block = peek(input)?;
        if block.is_empty() {
            if objects.push(number, &unfinished, &mut give) {
                objects.flush(&mut give);
            }
            return Ok(());
        }
        let mut start = 0;
        // A lone CR ends a record too, as it does after a progress bar.
        for end in memchr::memchr2_iter(b'\n', b'\r', block) {
            let mut line = &block[start..end];
            if !unfinished.is_empty() {
                unfinished.extend_from_slice(line);
                line = &unfinished;
            }
            if !objects.push(number, line, &mut give) {
                return Ok(());
            }
            unfinished.clear();
            number += u64::from(block[end] == b'\n');
            start = end + 1;
        }
        unfinished.extend_from_slice(&block[start..]);
        if unfinished.len() as u64 > MAX_RECORD {
            bail!("line {number} is longer than {} MiB", MAX_RECORD >> 20);
        }
        let used = block.len();
        input.consume(used);
    }
}

/// Reads one list of all records, or records that were laid out for reading.
fn document(input: &mut dyn BufRead, each: &mut dyn FnMut(u64, &str) -> bool) -> Result<()> {
    let mut bytes = Vec::new();
    match input.take(MAX_RECORD + 1).read_to_end(&mut bytes) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => bail!("cannot read it: {error}"),
        _ if bytes.len() as u64 > MAX_RECORD => {
            bail!("a JSON document of over {} MiB must be one record to a line", MAX_RECORD >> 20)
        }
        _ => {}
    }
    let whole = lossy(&bytes);
    // A harness's log is large, and its end need not be found by parsing it.
    if is_one_object(whole.trim_ascii_end()) {
        each(1, whole.trim_ascii_end());
        return Ok(());
    }
    let mut rest = &*whole;
    let mut number = 1;
    loop {
        let next = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || matches!(c, '[' | ',' | ']'));
        number += text::line_at(rest.as_bytes(), rest.len() - next.len()) as u64 - 1;
        let Some(Ok(record)) = serde_json::Deserializer::from_str(next).into_iter::<&RawValue>().next() else {
            return lines(&mut next.as_bytes(), &mut |offset, line| each(number + offset - 1, line));
        };
        if !each(number, record.get()) {
            return Ok(());
        }
        number += text::line_at(next.as_bytes(), record.get().len()) as u64 - 1;
        rest = &next[record.get().len()..];
    }
}

/// Whether the text is one object that was laid out for reading, whole or torn: all else in it is indented.
fn is_one_object(text: &str) -> bool {
    let inside = text.strip_suffix('}').unwrap_or(text).as_bytes();
    let is_indented = |at: usize| inside.get(at + 1).is_none_or(u8::is_ascii_whitespace);
    text.starts_with('{') && memchr::memchr_iter(b'\n', inside).all(is_indented)
}
