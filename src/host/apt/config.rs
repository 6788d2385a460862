//! What apt is shown in place of the machine's own configuration, for as long as one [`Apt`] lives.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{Apt, QUERY_TIMEOUT};
use crate::{
    Result,
    host::{Command, fs, location::LOCAL_AUTHORITIES},
};

/// The package without which apt trusts no https server, and the file that it makes.
pub const AUTHORITIES_PACKAGE: &str = "ca-certificates";
const AUTHORITIES_FILE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Contents by path. `None` stands for a file that apt is not to see.
pub type Files = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// Whether apt reads a path before it installs anything: its configuration, or a key where publishers tell users to put one.
pub fn is_config(path: &Path) -> bool {
    path.starts_with("/etc/apt") || path.starts_with("/usr/share/keyrings")
}

/// Whether a path is a list of sources, in either format.
pub fn is_source_list(path: &Path) -> bool {
    path.ends_with("apt/sources.list") || fs::dir_of(path).ends_with("apt/sources.list.d")
}

/// The addresses in a list of sources, without a final slash.
pub fn addresses(list: &str) -> impl Iterator<Item = &str> {
    let words = list.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    let is_address = |word: &&str| ["http:", "https:", "file:"].iter().any(|scheme| word.starts_with(scheme));
    words.filter(is_address).map(|address| address.trim_end_matches('/'))
}

/// Whether some output of apt's speaks of the source at `address`. apt writes `file:///srv` as `file:/srv`.
pub fn mentions(output: &str, address: &str) -> bool {
    let address = address.replace(":///", ":/");
    ["/", " "].iter().any(|end| output.contains(&format!("{address}{end}")))
}

pub fn has_authorities() -> bool {
    fs::is_visible(Path::new(AUTHORITIES_FILE))
}

impl Apt {
    /// From here on, reads the machine's configuration as if these files were in place. That needs no root.
    pub fn pretend(&mut self, files: &Files) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let (dir, root) = (self.etc.clone(), self.pretended_root());
        let moved = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        let mut files = files.clone();
        fs::create_open_dir(&moved(&dir))?;
        let mut entries = fs::list(&dir)?;
        while let Some(path) = entries.pop() {
            if path.extension().is_some_and(|extension| extension == "d") && fs::is_dir(&path)? {
                fs::create_open_dir(&moved(&path))?;
                // apt passes over a directory that this user may not read.
                entries.extend(fs::list(&path).unwrap_or_default());
            } else if files.keys().any(|file| file.starts_with(&path)) {
                continue;
            } else if is_source_list(&path)
                && let Ok(list) = fs::read(&path)
            {
                files.insert(path, list);
            } else {
                fs::symlink(&path, &moved(&path))?;
            }
        }
        for (path, content) in &files {
            let Some(mut content) = content.clone() else { continue };
            if is_source_list(path) {
                // A list names its key by the full path.
                let mut list = String::from_utf8_lossy(&content).into_owned();
                for (key, _) in files.iter().filter(|(key, content)| content.is_some() && !is_source_list(key)) {
                    list = replace_path(&list, &key.to_string_lossy(), &moved(key).to_string_lossy());
                }
                content = list.into_bytes();
            }
            // `_apt` reads the keys. The rest may hold a password, and apt reads it before it gives up root.
            let is_key = path.iter().any(|part| part == "keyrings")
                || path.extension().is_some_and(|extension| extension == "asc" || extension == "gpg");
            fs::create_open_dir(fs::dir_of(&moved(path)))?;
            fs::write_new(&moved(path), &content, 0o600)?;
            if is_key {
                fs::replace(&moved(path), &content, Some(0o644))?;
            }
        }
        // Options on the command line come too late to move apt.conf.d.
        let own = self.env.non_empty("APT_CONFIG").map(|path| fs::read(Path::new(path))).transpose()?.flatten();
        let setting = format!("\nDir::Etc \"{}\";\n", moved(&dir).display());
        let config = self.scratch.path().join("apt.conf");
        fs::write_new(&config, &[own.unwrap_or_default(), setting.into_bytes()].concat(), 0o644)?;
        self.env.set("APT_CONFIG", config);
        self.etc = moved(&dir);
        Ok(())
    }

    /// One of the machine's settings for apt. A name that ends in `/f` or `/d` gives the full path of a file or directory.
    fn setting(&self, name: &str) -> Result<Option<String>> {
        let ask = Command::new("apt-config", &self.env).args(["shell", "VALUE", name]).timeout(QUERY_TIMEOUT);
        Ok(ask.run()?.success()?.strip_prefix("VALUE=").map(|quoted| quoted.trim_matches('\'').into()))
    }

    /// Spares apt the work that an install does not need.
    pub fn economize(&mut self) -> Result<()> {
        // The packages' long descriptions are two fifths of Debian's lists. A machine that has them keeps them up to date.
        let lists = fs::list(Path::new(&self.setting("Dir::State::Lists/d")?.unwrap_or_default())).unwrap_or_default();
        if !lists.iter().any(|list| list.to_string_lossy().contains("_i18n_")) {
            self.options.insert("Acquire::Languages", "none".into());
        }
        // Container images turn apt's cache off, so that each command would parse all the lists again.
        if self.setting("Dir::Cache::pkgcache")?.is_some_and(|file| file.is_empty()) {
            self.use_own_cache();
        }
        Ok(())
    }

    fn pretended_root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }

    /// Returns apt's words with the real path of each file that was [pretended](Self::pretend).
    pub(super) fn with_real_paths(&self, output: &[u8]) -> String {
        String::from_utf8_lossy(output).replace(&*self.pretended_root().to_string_lossy(), "")
    }

    /// Where the machine has no authorities yet, gives apt those that their package would bring: Mozilla's, and the
    /// administrator's.
    pub fn lend_authorities(&mut self) -> Result<()> {
        const OPTION: &str = "Acquire::https::CaInfo";
        if has_authorities() || self.setting(OPTION)?.is_some() {
            return Ok(());
        }
        let mut bundle = crate::host::http::built_in_pem().into_bytes();
        for path in fs::glob::glob(Path::new(LOCAL_AUTHORITIES), "**/*.crt", false)?.files {
            bundle.extend(fs::read(&path)?.unwrap_or_default());
            bundle.push(b'\n');
        }
        let path = self.scratch.path().join("authorities.crt");
        fs::replace(&path, &bundle, Some(0o644))?;
        self.options.insert(OPTION, path.display().to_string());
        Ok(())
    }
}

/// Replaces a path wherever it stands whole in a list of sources.
fn replace_path(list: &str, from: &str, to: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || "=,:]\"".contains(c);
    let replace = |piece: &str| match piece.trim_end_matches(is_separator) == from {
        true => piece.replacen(from, to, 1),
        false => piece.to_owned(),
    };
    list.split_inclusive(is_separator).map(replace).collect()
}
