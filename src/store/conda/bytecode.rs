//! The bytecode in a conda package records its source's time, which the archive often misses by a second. Python would
//! then compile its whole library at each start, since it cannot write to the store.

use std::path::{Path, PathBuf};

use crate::{Result, host::fs};

/// The first magic number of Python 3.7, whose header has flags.
const FIRST_WITH_FLAGS: u16 = 3392;
/// The flags of bytecode that is not compared with its source.
const UNCHECKED: [u8; 4] = [1, 0, 0, 0];

/// The module that a file such as `__pycache__/a.cpython-313.pyc` was compiled from.
pub fn source_of(path: &Path) -> Option<PathBuf> {
    let dir = path.parent().filter(|dir| dir.ends_with("__pycache__"))?;
    let (module, _) = path.file_name()?.to_str()?.strip_suffix(".pyc")?.split_once('.')?;
    Some(dir.with_file_name(format!("{module}.py")))
}

/// Copies bytecode that was compiled from a module of this size, and tells Python to trust the copy. Any other is left
/// out: Python run by root would replace it, which counts as drift.
pub fn copy_unchecked(source: &Path, target: &Path, module_size: u64) -> Result<()> {
    let mut bytes = fs::read(source)?.unwrap_or_default();
    if let [low, high, b'\r', b'\n', 0, 0, 0, 0, _, _, _, _, a, b, c, d, ..] = *bytes
        && (FIRST_WITH_FLAGS..20_000).contains(&u16::from_le_bytes([low, high]))
        && u64::from(u32::from_le_bytes([a, b, c, d])) == module_size
    {
        bytes[4..8].copy_from_slice(&UNCHECKED);
        fs::write_new(target, &bytes, 0o644)?;
    }
    Ok(())
}
