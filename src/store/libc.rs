//! Whether this machine's C library can run the store's tools, which are built for glibc.

use crate::{
    Error, Result,
    host::{Command, Env},
    profile::{Closure, conda_version},
};

const ELSEWHERE: &str = "use a newer machine or image, or the system's own packages under [packages]";

/// Fails on musl, and on a glibc that a package of `closure` rules out. Where `ldd` does not say, it passes, and the
/// first start of each tool decides.
pub fn require(env: &Env, closure: Option<&Closure>) -> Result<()> {
    let env = env.with_system_path().with("LC_ALL", "C");
    let Ok(output) = Command::new("ldd", &env).arg("--version").run() else { return Ok(()) };
    if output.stderr.starts_with(b"musl") || output.stdout.starts_with(b"musl") {
        return Err(Error::new("this machine's C library is musl, and the store's tools need glibc")
            .hint("use an image with glibc, such as Debian's, or the system's own packages under [packages]"));
    }
    // Such as "ldd (Debian GLIBC 2.36-9) 2.36".
    let said = output.text();
    let Some(Ok(version)) = said.lines().next().and_then(|line| line.rsplit(' ').next()).map(str::parse) else {
        return Ok(());
    };
    for recipe in closure.map(super::all_recipes).unwrap_or_default() {
        for (name, pin) in recipe.conda_pins().iter().flat_map(|pins| &pins.packages) {
            let Some(needed) = &pin.glibc else { continue };
            if !conda_version(needed)?.matches(&version) {
                let message = format!("this machine has glibc {version}, and {name} {} needs {needed}", pin.version);
                return Err(Error::new(message).hint(ELSEWHERE));
            }
        }
    }
    Ok(())
}
