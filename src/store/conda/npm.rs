//! Makes the store's npm, which comes with conda's node, behave as a distribution's does.

use std::path::Path;

use super::placeholder::shebang;
use crate::{
    Result,
    host::fs,
    store::{Builder, Store},
};

/// Adapts the npm in a tool that is being built, if it has one. `prefix` is the final place of the node that runs it.
pub fn adapt(builder: &Builder, staging: &Path, prefix: &str) -> Result<()> {
    let npm = staging.join("lib/node_modules/npm");
    let is_inside = |dir: &Path| fs::canonical(dir).starts_with(fs::canonical(staging));
    if !fs::is_dir(&npm)? || !is_inside(&npm) || !is_inside(&npm.join("bin")) {
        return Ok(());
    }
    fs::remove(&npm.join("npmrc"))?;
    fs::write_new(&npm.join("npmrc"), built_in_npmrc(builder).as_bytes(), 0o644)?;
    // node trusts only its own authorities unless it is told to use OpenSSL's, which are the machine's.
    let first_line = shebang(&format!("{prefix}/bin/node"), "--use-openssl-ca");
    for program in ["bin/npm-cli.js", "bin/npx-cli.js"].map(|file| npm.join(file)) {
        let script = fs::read_text(&program)?.unwrap_or_default();
        if let Some((_, rest)) = script.split_once('\n').filter(|_| script.starts_with("#!")) {
            fs::remove(&program)?;
            fs::write_new(&program, format!("{first_line}\n{rest}").as_bytes(), 0o755)?;
        }
    }
    Ok(())
}

/// npm's own default is to install global packages beside node, where nothing may be written.
fn built_in_npmrc(builder: &Builder) -> String {
    let sysconf = builder.env.sysconf();
    let prefix = match builder.store == Store::of_root(&builder.env) {
        true => fs::dir_of(&sysconf).join("usr/local"),
        false => "${HOME}/.local".into(),
    };
    format!("globalconfig={}\nprefix={}\n", sysconf.join("npmrc").display(), prefix.display())
}
