//! Packages that come as `.deb` files, and the record of the file that each was installed from.

use std::{collections::BTreeMap, fs::Permissions, io::Read, os::unix::fs::PermissionsExt, path::PathBuf};

use digest_io::HashReader;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::{Apt, QUERY_TIMEOUT, dpkg};
use crate::{
    Error, Result, bail,
    host::{Command, Env, fs, stored},
    text,
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DebFile {
    pub version: String,
    pub sha256: String,
}

/// dpkg does not keep where a package came from. This lies beside its database, so that every user's check can read it.
#[derive(Default, Serialize, Deserialize)]
pub struct InstalledDebs {
    pub packages: BTreeMap<String, DebFile>,
}

impl InstalledDebs {
    const FORMAT: u32 = 1;

    fn path(env: &Env) -> PathBuf {
        dpkg::dir(env).with_file_name("preflight-debs.json")
    }

    /// A damaged record counts as empty, so its packages are installed again.
    pub fn read(env: &Env) -> Result<Self> {
        Ok(match stored::read_state(&Self::path(env), Self::FORMAT)? {
            stored::Stored::Whole(record) => record,
            _ => Self::default(),
        })
    }

    pub fn add(env: &Env, installed: BTreeMap<String, DebFile>) -> Result<()> {
        if installed.is_empty() {
            return Ok(());
        }
        let mut record = Self::read(env)?;
        record.packages.extend(installed);
        fs::replace(&Self::path(env), &stored::encode(&record, Self::FORMAT), Some(0o644))
    }
}

impl Apt {
    /// From here on, `name` stands for this file. It must hold that package, for `architecture` or for all.
    pub fn add_deb(&mut self, name: &str, content: impl Read, architecture: &str) -> Result<DebFile> {
        let path = self.scratch.path().join(format!("{name}.deb"));
        let mut file = fs::create_new(&path, 0o644)?;
        fs::attempt("set the mode of", "a mode change", &path, || file.set_permissions(Permissions::from_mode(0o644)))?;
        let mut content = HashReader::<Sha256, _>::new(content);
        fs::copy(&mut content, &mut file, &path)?;

        let show =
            Command::new("dpkg-deb", &self.env).args(["--show", "--showformat=${Package} ${Version} ${Architecture}"]);
        let shown = show.arg(&path).timeout(QUERY_TIMEOUT).run()?.in_time()?;
        let fields = text::printable(&shown.text());
        let Some((package, version, built_for)) = fields.split(' ').collect_tuple().filter(|_| shown.ok()) else {
            bail!("the file for {name} is not a Debian package\n{}", shown.stderr_tail());
        };
        if package != name {
            return Err(Error::new(format!("the file for {name} holds the package {package}"))
                .hint(format!("under [packages.deb], call it {package}")));
        } else if ![architecture, "all"].contains(&built_for) {
            return Err(Error::new(format!(
                "the file for {name} is for {built_for}, and this machine is {architecture}"
            ))
            .hint("give `url` as a table, with one for linux-64 and one for linux-aarch64"));
        }
        self.debs.insert(name.into(), path);
        Ok(DebFile { version: version.into(), sha256: hex::encode(content.finalize()) })
    }
}
