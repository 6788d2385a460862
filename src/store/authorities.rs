//! The certificate authorities that the store's tools trust: the machine's own, or else conda-forge's.
//!
//! A tool has the same bytes on every machine, so it holds only a link to one file of the store, which leads on to the
//! machine's bundle. The store's git and curl then trust a company's authority as the system's would.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{Builder, Store, layout};
use crate::{
    Result,
    host::{
        fs,
        http::{SYSTEM_BUNDLES, TlsRules},
        location::LOCAL_AUTHORITIES,
        manifest::Drift,
    },
};

/// The bundle for a machine that has none.
const FALLBACK: &str = "fallback-authorities.pem";

pub fn path(store: &Store) -> PathBuf {
    store.dir("authorities.pem")
}

/// The machine's authorities and those in `extra`, as one PEM file, for a resolver that reads only one.
pub fn bundle(builder: &Builder, extra: &[PathBuf]) -> Vec<u8> {
    let mut sources = extra.to_vec();
    sources.extend([LOCAL_AUTHORITIES.into(), builder.authorities()]);
    sources.extend(TlsRules::of_system(&builder.env, &["NODE_EXTRA_CA_CERTS"]).authorities);
    let files = sources.into_iter().flat_map(|source| match fs::is_dir(&source) {
        Ok(true) => fs::list(&source).unwrap_or_default(),
        _ => vec![source],
    });
    let files = files.map(|file| fs::canonical(&file)).unique();
    files.filter_map(|file| fs::read(&file).ok()?).collect_vec().join(&b'\n')
}

fn target() -> &'static Path {
    Path::new(SYSTEM_BUNDLES.into_iter().find(|bundle| fs::is_visible(bundle.as_ref())).unwrap_or(FALLBACK))
}

/// The variables that must name the link on this machine, for programs that would not find its authorities otherwise.
pub fn variables(store: &Store, has_node: bool) -> Vec<(&'static str, PathBuf)> {
    let mut names = Vec::new();
    if target() == Path::new(FALLBACK) {
        names.push("SSL_CERT_FILE");
    }
    // Unlike a distribution's node, conda's trusts only Mozilla's.
    if has_node && !added_by_administrator().is_empty() {
        names.push("NODE_EXTRA_CA_CERTS");
    }
    names.into_iter().map(|name| (name, path(store))).filter(|(_, link)| fs::is_visible(link)).collect()
}

fn added_by_administrator() -> Vec<PathBuf> {
    let mut files = fs::list(LOCAL_AUTHORITIES.as_ref()).unwrap_or_default();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "crt"));
    files
}

/// The link is out of date once the machine gains or loses its bundle.
pub fn drift(store: &Store) -> Option<(PathBuf, Drift)> {
    match fs::read_link(&path(store)) {
        Some(found) if found == target() => None,
        Some(_) => Some((path(store), Drift::Altered)),
        None => Some((path(store), Drift::Missing)),
    }
}

pub fn refresh(builder: &Builder) -> Result<()> {
    if drift(&builder.store).is_none() {
        return Ok(());
    }
    let link = path(&builder.store);
    let _lock = builder.lock(&link)?;
    fs::remove(&layout::staging(&link))?;
    fs::symlink(target(), &layout::staging(&link))?;
    fs::rename(&layout::staging(&link), &link)
}

/// Keeps a package's bundle as the fallback, with the authorities that an administrator has added.
pub fn keep_fallback(builder: &Builder, bundle: &Path) -> Result<()> {
    let mut pem = fs::read(bundle)?.unwrap_or_default();
    for file in added_by_administrator() {
        pem.push(b'\n');
        pem.extend(fs::read(&file).ok().flatten().unwrap_or_default());
    }
    let fallback = builder.store.dir(FALLBACK);
    let _lock = builder.lock(&fallback)?;
    fs::replace(&fallback, &pem, Some(0o644))?;
    refresh(builder)
}
