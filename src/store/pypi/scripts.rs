//! The programs of a wheel: its entry points, and the scripts that it brings.

use std::{
    io::{BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use crate::{
    Result, bail,
    error::ErrorContext,
    host::{fs, location::open_file},
    store::conda::shebang,
};

/// Python is to ignore the caller's variables, since PYTHONHOME would stop it and PYTHONPATH replace its packages.
const OPTIONS: &str = "-E";

/// Gives back what is harmless of those variables. PYTHONPATH can add modules, such as plugins, and hide none.
const PRELUDE: &str = "import os
import sys
sys.path += filter(None, os.environ.get('PYTHONPATH', '').split(':'))
if os.environ.get('PYTHONDONTWRITEBYTECODE'):
    sys.dont_write_bytecode = True
if os.environ.get('PYTHONUNBUFFERED') and sys.stdout:
    sys.stdout.reconfigure(line_buffering=True)";

/// The name and text of each program that an `entry_points.txt` asks for.
pub fn launchers(entry_points: &str, python: &str) -> Result<Vec<(String, String)>> {
    let (mut launchers, mut is_program) = (Vec::new(), false);
    for line in entry_points.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])) {
        if line.starts_with('[') {
            is_program = matches!(line, "[console_scripts]" | "[gui_scripts]");
        } else if is_program {
            let Some([name, module, function]) = parse(line) else { bail!("its entry point `{line}` is not valid") };
            let first = function.split('.').next().unwrap_or_default();
            let start = shebang(python, OPTIONS);
            let text = format!(
                "{start}\n{PRELUDE}\nfrom {module} import {first}\nif __name__ == '__main__':\n    sys.exit({function}())\n"
            );
            launchers.push((name.into(), text));
        }
    }
    Ok(launchers)
}

/// Splits `name = module:function [extras]`.
fn parse(line: &str) -> Option<[&str; 3]> {
    let (name, target) = line.split_once('=')?;
    let (module, function) = target.split('[').next()?.split_once(':')?;
    let parts @ [name, module, function] = [name, module, function].map(str::trim);
    let is_dotted = |text: &str| {
        text.split('.').all(|word| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_'))
    };
    let is_file_name = !matches!(name, "" | "." | "..") && !name.contains('/');
    (is_file_name && is_dotted(module) && is_dotted(function)).then_some(parts)
}

/// Installs a script or a binary. A first line of `#!python` stands for the environment's interpreter.
pub fn install(source: &Path, target: &Path, python: &str) -> Result<()> {
    let mut rest = BufReader::new(open_file(source)?);
    let mut start = Vec::new();
    rest.by_ref().take(1024).read_until(b'\n', &mut start).context(|| format!("cannot read {}", source.display()))?;
    if start.starts_with(b"#!python") {
        start = format!("{}\n", shebang(python, OPTIONS)).into_bytes();
    } else if fs::stat(source)?.mode() & 0o100 != 0 {
        return fs::hard_link(source, target);
    }
    fs::copy(&mut start.as_slice().chain(rest), &mut fs::create_new(target, 0o755)?, target).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_point_is_a_file_name_and_a_function() {
        assert_eq!(parse("a-b=a.cli : App.run [x, y]"), Some(["a-b", "a.cli", "App.run"]));
        for line in ["../a = a:b", ".. = a:b", "a = a", "a = a:b()", "a = a;b:c"] {
            assert_eq!(parse(line), None, "{line}");
        }
    }
}
