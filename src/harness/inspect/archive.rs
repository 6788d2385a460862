//! The `.eval` form of a log: a zip archive of JSON files, of which one at a time is unpacked into memory.

use std::{
    io::{BufRead, BufReader, Read},
    path::Path,
};

use zip::{ZipArchive, read::read_zipfile_from_stream};

use crate::{
    Result, bail,
    error::ErrorContext,
    trace::{
        input::{self, MAX_RECORD},
        lossy,
    },
};

/// The header of a finished log, and the one that a log begins with.
const HEADERS: [&str; 2] = ["header.json", "_journal/start.json"];

type Each<'a> = dyn FnMut(u64, &str) -> bool + 'a;

/// As [`input::records`], for a file or `-` that may also be such an archive.
pub fn records(path: &Path, each: &mut Each) -> Result<()> {
    read(path, input::open(path)?, each).map_err(|error| error.at(path.display()))
}

fn read(path: &Path, mut input: impl BufRead, each: &mut Each) -> Result<()> {
    if input::is_gzip(&mut input)? {
        let mut input = input::gunzip(input);
        return if is_zip(&mut input)? { unpack_in_order(&mut input, each) } else { input::records(input, each) };
    }
    if is_zip(&mut input)? { unpack(path, input, each) } else { input::records(input, each) }
}

fn is_zip(input: &mut dyn BufRead) -> Result<bool> {
    Ok(input::peek(input)?.starts_with(b"PK\x03\x04"))
}

fn unpack(path: &Path, mut stream: impl Read, each: &mut Each) -> Result<()> {
    // A pipe cannot reach the index at the end, and a log that was torn has none.
    let indexed = input::open_file(path)?.and_then(|file| ZipArchive::new(BufReader::new(file)).ok());
    let Some(mut archive) = indexed else { return unpack_in_order(&mut stream, each) };
    let header = HEADERS.iter().find_map(|name| archive.index_for_name(name)).ok_or_else(not_a_log)?;
    let is_sample =
        |index: &usize| archive.name_for_index(*index).is_some_and(|name| name.is_ok_and(|name| is_sample(&name)));
    let samples: Vec<_> = (0..archive.len()).filter(is_sample).collect();
    give(archive.by_index(header).context(|| "its header is damaged")?, each)?;
    for index in samples {
        // A sample that cannot be read is reported as missing.
        if let Ok(entry) = archive.by_index(index) {
            give(entry, each)?;
        }
    }
    Ok(())
}

fn unpack_in_order(stream: &mut impl Read, each: &mut Each) -> Result<()> {
    let mut has_header = false;
    while let Ok(Some(entry)) = read_zipfile_from_stream(stream) {
        let name = lossy(entry.name_raw()).into_owned();
        let is_header = HEADERS.contains(&name.as_str());
        has_header |= is_header;
        if !has_header {
            break;
        }
        if is_header || is_sample(&name) {
            give(entry, each)?;
        }
    }
    if has_header { Ok(()) } else { Err(not_a_log()) }
}

fn is_sample(name: &str) -> bool {
    name.starts_with("samples/") && name.ends_with(".json")
}

/// An entry may state any size, so the limit is on what comes out of it.
fn give(entry: impl Read, each: &mut Each) -> Result<()> {
    let mut bytes = Vec::new();
    let is_whole = entry.take(MAX_RECORD + 1).read_to_end(&mut bytes).is_ok();
    if bytes.len() as u64 > MAX_RECORD {
        bail!("a file in the archive unpacks to over {} MiB", MAX_RECORD >> 20);
    }
    if is_whole {
        each(1, lossy(&bytes).trim_ascii());
    }
    Ok(())
}

fn not_a_log() -> crate::Error {
    input::not_a_trace("it is a zip archive, but no log of inspect-ai; unpack it, and give the folder")
}
