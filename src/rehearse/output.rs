//! Keeps all that a program printed in a failed rehearsal, since the sandbox is thrown away.

use std::{
    cmp::Reverse,
    path::{Path, PathBuf},
};

use super::conversation::ProgramEnd;
use crate::{
    Result,
    check::{CheckId, Finding, Status},
    host::{fs, stored},
    text,
};

/// How much of each end of a stream or a tool's result is read and kept.
const MAX_END_BYTES: usize = 512 << 10;
/// The same for a whole file, which must fit in one message from the sandbox.
const MAX_FILE_END_BYTES: usize = 1536 << 10;
const MAX_FILES: usize = 20;

/// Returns `output`, without its middle if it is very long.
pub fn bounded(output: &[u8]) -> Vec<u8> {
    ends(output, MAX_END_BYTES)
}

/// Cuts between lines, since half a secret would not be recognised.
fn ends(output: &[u8], each: usize) -> Vec<u8> {
    if output.len() <= 2 * each {
        return output.into();
    }
    let head = memchr::memrchr(b'\n', &output[..each]).map_or(0, |end| end + 1);
    let cut = output.len() - each;
    let tail = memchr::memchr(b'\n', &output[cut..]).map_or(output.len(), |end| cut + end + 1);
    [&output[..head], format!("[{} bytes are left out]\n", tail - head).as_bytes(), &output[tail..]].concat()
}

/// Inside the sandbox: gathers the results that failed steps quote and the program's streams, and gives them to the
/// first failed step to carry out.
pub fn attach(findings: &mut [Finding], ended: &ProgramEnd) {
    let mut sections: Vec<_> =
        findings.iter_mut().filter_map(|found| Some((found.label(), found.output.take()?.into_bytes()))).collect();
    let Some(carrier) = findings.iter_mut().find(|found| wants_output(found)) else { return };
    sections.push(("standard output".into(), ended.stdout.clone()));
    sections.push(("standard error".into(), ended.stderr.clone()));
    let mut whole = String::new();
    for (title, bytes) in sections.iter().filter(|(_, bytes)| !bytes.trim_ascii().is_empty()) {
        whole += &format!("==> {title} <==\n{}\n", text::printable(&String::from_utf8_lossy(bytes)).trim_end());
    }
    if !whole.is_empty() {
        carrier.output = Some(String::from_utf8_lossy(&ends(whole.as_bytes(), MAX_FILE_END_BYTES)).into());
    }
}

/// Outside the sandbox, where the real secrets are known: writes each program's output to a file under `state`, and
/// names that file in its failures.
pub fn keep(findings: &mut [Finding], state: &Path) {
    let program_of = |found: &Finding| found.subject.split('/').next().unwrap_or_default().to_owned();
    let outputs: Vec<_> =
        findings.iter_mut().filter_map(|found| Some((program_of(found), found.output.take()?))).collect();
    for (program, output) in outputs {
        let note = match write(state, &program, &output) {
            Ok(path) => format!("\nThe whole output is in {}", path.display()),
            Err(error) => format!("\nThe whole output was not kept: {error}"),
        };
        for failure in findings.iter_mut().filter(|found| wants_output(found) && program_of(found) == program) {
            failure.message += &note;
        }
    }
}

/// Other warnings are about a setting, of which the output says nothing.
fn wants_output(finding: &Finding) -> bool {
    finding.status.blocks() || finding.status == Status::Warn && finding.id == CheckId::REHEARSE_FINISH
}

fn write(state: &Path, program: &str, output: &str) -> Result<PathBuf> {
    let dir = state.join("output");
    stored::require_trusted(state)?;
    fs::create_private_dir(&dir)?;
    stored::require_trusted(&dir)?;
    let name: String = program.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
    let masked = text::safe(output);
    // Rehearsals that run together share no lock. With the content in its name, none replaces another's file.
    let digest = text::sha256(masked.as_bytes());
    let path = dir.join(format!("{}-{}.log", &name[..name.len().min(100)], &digest[..8]));
    let writer = PathBuf::from(std::process::id().to_string());
    let (staged, _) = fs::Staged::write_unsynced(&writer, &path, masked.as_bytes(), Some(0o600))?;
    staged.commit()?;
    remove_oldest(&dir, &path);
    Ok(path)
}

/// Errors are ignored, since another rehearsal may be removing the same files.
fn remove_oldest(dir: &Path, newest: &Path) {
    let mut others = fs::list(dir).unwrap_or_default();
    others.retain(|path| path != newest);
    others.sort_by_cached_key(|path| Reverse(fs::stat(path).ok().and_then(|file| file.modified().ok())));
    others.iter().skip(MAX_FILES - 1).for_each(|path| drop(fs::remove(path)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_output_loses_whole_lines_of_its_middle() {
        assert_eq!(ends(b"one\ntwo\nthree\nfour\n", 6), b"one\n[10 bytes are left out]\nfour\n");
        assert_eq!(ends(b"one long line", 4), b"[13 bytes are left out]\n");
    }
}
