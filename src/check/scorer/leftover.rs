//! A rehearsal of the scorer that was killed outright may have left its verdict where a harness takes it for a run's.

use std::path::{Path, PathBuf};

use crate::{
    Error, Result,
    check::{Context, Finding, Probe, Status},
    host::{fs, xdg},
    text::{self, shell_word},
};

/// Set for the scorer's commands, which may themselves call preflight.
pub const REHEARSING: &str = "PREFLIGHT_REHEARSING";

/// The scorer's verdict file, and what stands in for it while the scorer is rehearsed.
pub struct VerdictPaths {
    pub file: PathBuf,
    /// The verdict that was there before, if there was one.
    pub earlier: PathBuf,
    /// Exists until all is put back, and holds a copy of the earlier verdict. It lies in the state directory, out of
    /// reach of a grader that starts with `git clean` or `rm -r results`.
    pub record: PathBuf,
}

impl VerdictPaths {
    /// `None` if the profile names no verdict file. Call it as the run's user.
    pub fn find(cx: &Context) -> Result<Option<Self>> {
        let Some(declared) = declared_file(cx) else { return Ok(None) };
        let launch = cx.launch;
        let file = fs::real_path(&launch.workspace.join(launch.user.expand(declared)))?;
        let name = text::sha256(file.as_os_str().as_encoded_bytes());
        Ok(Some(Self {
            earlier: file.with_added_extension("before-rehearsal"),
            record: xdg::state_dir(launch.env.get("XDG_STATE_HOME"), &launch.user.home)
                .join("rehearsals")
                .join(&name[..16]),
            file,
        }))
    }

    /// Returns the error to report if a rehearsal has not put everything back. A real run may have written the file
    /// since, so only a person can tell which verdict to keep.
    pub fn unfinished(&self) -> Result<Option<Error>> {
        let [file, earlier, record] = [&self.file, &self.earlier, &self.record].map(shell_word);
        let undo = match (fs::metadata(&self.earlier)?, fs::metadata(&self.record)?) {
            (None, None) => return Ok(None),
            (Some(_), _) => format!("mv -f {earlier} {file} && rm -f {record}"),
            (None, Some(copy)) if copy.len() > 0 => format!("mv -f {record} {file}"),
            (None, Some(_)) => format!("rm -f {file} {record}"),
        };
        let message = format!("the verdict in {} may be that of an unfinished rehearsal", self.file.display());
        let hint = format!(
            "unless that rehearsal is still going, undo it: {undo}\n\
             if a real run has written the file since: rm -f {earlier} {record}"
        );
        Ok(Some(Error::new(message).hint(hint)))
    }
}

fn declared_file(cx: &Context) -> Option<&Path> {
    cx.profile.scorer.as_ref()?.verdict.as_ref()?.file.as_deref()
}

pub(super) fn probe(cx: &'static Context) -> Option<Probe> {
    if cx.own_env.get(REHEARSING).is_some() {
        return None;
    }
    let observe = move || {
        let Some(paths) = VerdictPaths::find(cx)? else { return Ok(Finding::skip("No verdict file is named.")) };
        Ok(match paths.unfinished()? {
            Some(error) => Finding::of_error(Status::Fail, error),
            None => Finding::pass("No rehearsal has left its verdict there."),
        })
    };
    Some(Probe::new(declared_file(cx)?.display(), observe).in_workspace(cx))
}
