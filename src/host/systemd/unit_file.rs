//! What the disk says of a unit, whether or not systemd is running.

use std::path::Path;

use super::Systemd;
use crate::{Result, bail, host::fs};

/// Where packages and people put units, the one that wins first.
const DIRS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Enablement {
    Enabled,
    Disabled,
    /// It cannot be enabled: other units start it.
    Static,
    Masked,
    /// There is no such unit.
    Missing,
}

#[derive(Debug, Clone)]
pub struct UnitFile {
    /// Its own name, with its suffix, whichever alias was asked for. systemctl refuses to enable an alias.
    pub name: String,
    pub enablement: Enablement,
}

impl UnitFile {
    /// The name with its suffix, which is `.service` by default.
    pub fn full_name(name: &str) -> String {
        let has_suffix = [".service", ".socket", ".timer", ".path"].iter().any(|suffix| name.ends_with(suffix));
        if has_suffix { name.into() } else { format!("{name}.service") }
    }
}

impl Systemd {
    pub fn unit_file(&self, name: &str) -> Result<UnitFile> {
        let name = UnitFile::full_name(name);
        let name = linked_name(&name).unwrap_or(name);
        let enablement = self.enablement(&name)?;
        if enablement == Enablement::Missing
            && let Some(name) = unit_with_alias(&name)?
        {
            return Ok(UnitFile { enablement: self.enablement(&name)?, name });
        }
        Ok(UnitFile { name, enablement })
    }

    fn enablement(&self, name: &str) -> Result<Enablement> {
        let answer = self.systemctl(&["is-enabled", "--", name]).variable("SYSTEMD_OFFLINE", "1").run()?.in_time()?;
        Ok(match answer.text().as_str() {
            "enabled" => Enablement::Enabled,
            "disabled" | "enabled-runtime" | "linked" | "linked-runtime" => Enablement::Disabled,
            "static" | "indirect" | "generated" | "transient" | "alias" => Enablement::Static,
            "masked" | "masked-runtime" => Enablement::Masked,
            "not-found" => Enablement::Missing,
            // systemd 252 has no word for it.
            "" if answer.stderr_tail().contains("No such file or directory") => Enablement::Missing,
            _ => bail!("systemctl cannot tell whether {name} is enabled: {}", answer.stderr_tail()),
        })
    }
}

/// The name of the unit that `name` is a symlink to.
fn linked_name(name: &str) -> Option<String> {
    let path = DIRS.iter().map(|dir| Path::new(dir).join(name)).find(|path| fs::is_visible(path))?;
    let real = fs::canonical(&path);
    let is_unit = DIRS.iter().any(|dir| real.starts_with(dir));
    // An instance may be a link to its own template.
    real.file_name()?.to_str().filter(|target| is_unit && !target.contains("@.")).map(str::to_owned)
}

/// The unit that would get this name if it were enabled, as `ssh.service` gets `sshd.service`.
fn unit_with_alias(alias: &str) -> Result<Option<String>> {
    for dir in DIRS {
        for (path, _) in fs::list_with_types(Path::new(dir))?.into_iter().filter(|(_, kind)| kind.is_file()) {
            // Some may be closed to this user.
            let text = fs::read_text(&path).ok().flatten().unwrap_or_default();
            let mut aliases =
                text.lines().filter_map(|line| line.strip_prefix("Alias=")).flat_map(str::split_whitespace);
            if aliases.any(|name| name == alias) {
                return Ok(path.file_name().map(|name| name.to_string_lossy().into_owned()));
            }
        }
    }
    Ok(None)
}
