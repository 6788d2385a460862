//! Keeps a rehearsal's verdict from being taken for a real run's, however the rehearsal ends.
//!
//! The worker puts the verdict file back as it was, also when it is interrupted. If the worker is killed, the shell
//! that runs the grader does so. If that is killed too, the record that is left fails `scorer.cache`.

use std::os::unix::fs::MetadataExt;

use crate::{
    Result, bail,
    check::scorer::VerdictPaths,
    fleet::shutdown::Delay,
    host::{Command, Env, fs},
};

/// Takes the grader's command and the three [`VerdictPaths`]. A signal that ends the worker too may reach this shell
/// first, so it waits a moment before it looks at who its parent is.
const WRAPPER: &str = r#"
trap : PIPE
trap 'sleep 1' HUP INT TERM
/bin/sh -c "$1"
status=$?
read -r _ _ _ parent _ </proc/$$/stat
[ "$parent" = "$PPID" ] && exit $status
trap '' TERM
kill 0
PATH=$PATH:/usr/bin:/bin
if [ -e "$3" ]; then mv -f "$3" "$2"
elif [ -s "$4" ]; then mkdir -p "${2%/*}" && mv -f "$4" "$2"
else rm -f "$2"
fi && rm -f "$4"
"#;

/// Holds the real verdict, or the fact that there was none, while the scorer is rehearsed.
pub struct Backup {
    pub paths: VerdictPaths,
    /// The content and mode of the earlier verdict.
    earlier: Option<(Vec<u8>, u32)>,
    /// Puts off a shutdown until the file is restored, and is `None` after that.
    delay: Option<Delay>,
}

impl Backup {
    pub fn take(paths: VerdictPaths) -> Result<Self> {
        let Some(delay) = Delay::begin() else { bail!("the rehearsal was interrupted") };
        if let Some(error) = paths.unfinished()? {
            return Err(error);
        }
        if fs::metadata(&paths.file)?.is_some_and(|found| !found.is_file()) {
            bail!("scorer.verdict.file, {}, is not a regular file", paths.file.display());
        }
        let earlier = fs::read_with_metadata(&paths.file)?.map(|(content, found)| (content, found.mode() & 0o7777));
        fs::create_private_dir(fs::dir_of(&paths.record))?;
        fs::replace(&paths.record, earlier.as_ref().map_or(&[], |(content, _)| content), Some(0o600))?;
        if earlier.is_some()
            && let Err(error) = fs::rename(&paths.file, &paths.earlier)
        {
            fs::remove(&paths.record)?;
            return Err(error);
        }
        Ok(Self { paths, earlier, delay: Some(delay) })
    }

    /// Runs `grader` in a shell that restores the verdict file if this process is no longer there to do it.
    pub fn command<'a>(&self, grader: &str, env: &'a Env) -> Command<'a> {
        let VerdictPaths { file, earlier, record } = &self.paths;
        Command::shell(WRAPPER, env).args(["sh", grader]).args([file, earlier, record])
    }

    pub fn restore(&mut self) -> Result<()> {
        let Some(_delay) = self.delay.take() else { return Ok(()) };
        let VerdictPaths { file, earlier, record } = &self.paths;
        match &self.earlier {
            None => fs::remove(file)?,
            Some(_) if fs::metadata(earlier)?.is_some() => fs::rename(earlier, file)?,
            // The grader has cleaned it away.
            Some((content, mode)) => {
                fs::create_open_dir(fs::dir_of(file))?;
                fs::replace(file, content, Some(*mode))?;
            }
        }
        fs::remove(record)
    }
}

impl Drop for Backup {
    /// This runs only while another error is returned. If it fails too, the record stays, and `scorer.cache` reports it.
    fn drop(&mut self) {
        let _ = self.restore();
    }
}
