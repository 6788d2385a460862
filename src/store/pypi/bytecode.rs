//! Compiles an environment's modules, since Python cannot keep its bytecode in a read-only folder.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use itertools::Itertools;

use crate::{
    Result,
    host::{Command, parallel},
    store::Builder,
};

/// How many modules one process compiles. Its bytes depend on what the process has compiled before, so the batches
/// must not depend on the machine.
const BATCH: usize = 200;
const TIMEOUT: Duration = Duration::from_secs(600);

/// The bytecode is never compared with its source, whose time the store sets. A file that does not compile is a
/// template, or for another Python. The working directory leaves the search path, since it holds a package's files.
const SCRIPT: &str = "
import sys
del sys.path[0]
import gc, py_compile
gc.disable()
for path in sys.stdin.read().split('\\0'):
    try:
        py_compile.compile(path, dfile=f'{sys.argv[1]}/{path}', doraise=True,
                           invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    except py_compile.PyCompileError:
        pass
";

/// Compiles those of `files` that are modules. They lie in `staging`, and will lie in `tool`.
pub fn compile<'a>(
    builder: &Builder,
    python: &Path,
    staging: &Path,
    tool: &Path,
    files: impl Iterator<Item = &'a PathBuf>,
) -> Result<()> {
    // A library's own tests are many, and seldom imported.
    let is_module = |path: &&str| path.starts_with("lib/") && path.ends_with(".py") && !path.contains("/tests/");
    let modules = files.filter_map(|path| path.to_str()).filter(is_module).collect_vec();
    let home = builder.scratch()?;
    let env = Builder::clean_env(home.path(), [])?.with("PYTHONHASHSEED", "0");
    let results = parallel::map(&modules.chunks(BATCH).collect_vec(), parallel::cores(), |batch| {
        let command = Command::new(python, &env).args(["-BS", "-Wignore", "-c", SCRIPT]).arg(tool);
        command.input(batch.join("\0")).dir(staging).timeout(TIMEOUT).run()?.success().map(drop)
    });
    results.into_iter().collect::<Result<()>>().map_err(|error| error.at("compiling its modules"))
}
