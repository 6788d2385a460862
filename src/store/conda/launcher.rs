//! Launchers for packages such as yarn, whose scripts look for their runtime on PATH. Only declared packages are there.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    error::ErrorContext,
    host::{fs, location::open_file},
    text::shell_word,
};

const DIR: &str = ".preflight-launchers";

/// If all of a package's programs are such scripts, returns launchers that start them with the prefix's `bin` on PATH.
/// Any other package has a program that finds what it needs by itself, and is left as it is.
pub fn wrap_scripts(programs: Vec<PathBuf>, staging: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
    for program in &programs {
        let (path, mut start) = (staging.join(program), Vec::new());
        open_file(&path)?.take(512).read_to_end(&mut start).context(|| format!("cannot read {}", path.display()))?;
        let start = String::from_utf8_lossy(&start);
        let names_its_runtime = start.lines().take(2).any(|line| line.contains(&format!("{prefix}/bin/")));
        if !start.starts_with("#!") || names_its_runtime {
            return Ok(programs);
        }
    }
    fs::create_open_dir(&staging.join(DIR))?;
    let write = |program: &PathBuf| {
        let launcher = Path::new(DIR).join(program.file_name().unwrap_or_default());
        let [bin, program] = [Path::new("bin"), program].map(|path| shell_word(Path::new(prefix).join(path)));
        let script = format!("#!/bin/sh\nPATH={bin}${{PATH:+:$PATH}} exec {program} \"$@\"\n");
        fs::remove(&staging.join(&launcher))?;
        fs::write_new(&staging.join(&launcher), script.as_bytes(), 0o755).map(|()| launcher)
    };
    programs.iter().map(write).collect()
}
