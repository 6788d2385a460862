//! What a profile gives apt: sources, their keys, files of its configuration, and packages as files.

use std::{io::Read, path::PathBuf};

use super::{database, timeout};
use crate::{
    Error, Result,
    change::Draft,
    check::{
        Cache, Context,
        declared::{download::Source, file},
    },
    host::{
        apt::{
            Apt,
            config::{self, Files},
            deb::DebFile,
            key::Key,
        },
        fs,
        progress::Tally,
    },
    profile::{AptSource, Deb, PerPlatform},
};

/// Where one of apt's paths is on this machine.
pub fn on_machine(cx: &Context, path: PathBuf) -> PathBuf {
    path.strip_prefix("/etc").map_or_else(|_| path.clone(), |rest| cx.own_env.sysconf().join(rest))
}

/// The lists of the declared sources, and the declared files of apt's that would change, short of downloads and secrets.
pub fn drafted(cx: &'static Context) -> Result<&'static Files> {
    static FILES: Cache<Result<Files>> = Cache::new();
    cx.try_cached(&FILES, (), || {
        let mut draft = Draft::new(&cx.launch.actor);
        if cx.profile.files.keys().any(|path| config::is_config(path)) {
            for declared in file::probes(cx)?.iter().flat_map(|probe| &probe.declared_edits) {
                if config::is_config(&declared.edit.path) {
                    // An edit that cannot be made is for the check `file` to report.
                    let _ = draft.make(&declared.edit);
                }
            }
        }
        let mut files: Files = draft.contents().into_iter().map(|(path, bytes)| (path, Some(bytes.to_vec()))).collect();
        for (link, target) in draft.links() {
            let target = fs::dir_of(link).join(target);
            let declared = cx.profile.files.get(&target).and_then(|file| file.content.as_ref());
            files.insert(link.into(), declared.map(|content| content.bytes.to_vec()).or(fs::read(&target)?));
        }
        for (name, source) in &cx.profile.packages.sources {
            files.insert(on_machine(cx, AptSource::list_path(name)), Some(list(cx, name, source)?.into()));
        }
        Ok(files)
    })
}

/// apt's configuration as an apply would leave it, with all that must be downloaded for that.
pub fn complete(cx: &'static Context) -> Result<Files> {
    let mut files = Files::new();
    // A source that an earlier version of the profile declared has no say.
    for path in fs::list(&on_machine(cx, "/etc/apt/sources.list.d".into())).unwrap_or_default() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("preflight-") && name.ends_with(".sources") && !cx.profile.files.contains_key(&path) {
            files.insert(path, None);
        }
    }
    files.extend(drafted(cx)?.clone());
    for (name, source) in &cx.profile.packages.sources {
        let key = key(cx, source).map_err(|error| error.at(format_args!("the key of {name}")))?;
        files.extend(key.map(|key| (on_machine(cx, AptSource::key_path(name)), Some(key.into()))));
    }
    for (path, file) in cx.profile.files.iter().filter(|(path, file)| config::is_config(path) && !file.is_unpacked()) {
        if let Some(url) = &file.url {
            files.insert(path.clone(), Some(fetch_small(cx, &Source::of(cx, url, file.sha256.as_ref())?)?));
        } else if let Some(secret) = cx.launch.secrets.get(&path.display().to_string()) {
            files.insert(path.clone(), Some(secret.bytes().into()));
        }
    }
    Ok(files)
}

pub fn list(cx: &Context, name: &str, source: &AptSource) -> Result<String> {
    let platform = database(cx)?.map(|database| database.installed().platform(&cx.launch.sysconf)).transpose()?;
    source.list(name, &platform.unwrap_or_default().codename)
}

/// The addresses of the sources that the profile declares, in either way, as far as they are in place or drafted.
pub fn addresses(cx: &'static Context) -> Result<Vec<String>> {
    let drafted = drafted(cx)?;
    let mut lists: Vec<_> = cx.profile.files.keys().chain(drafted.keys()).collect();
    lists.retain(|path| config::is_source_list(path));
    let mut addresses = Vec::new();
    for path in lists {
        let list = drafted.get(path).cloned().map_or_else(|| fs::read(path), Ok)?.unwrap_or_default();
        addresses.extend(config::addresses(&String::from_utf8_lossy(&list)).map(str::to_owned));
    }
    Ok(addresses)
}

pub fn has_https_source(cx: &'static Context) -> Result<bool> {
    Ok(addresses(cx)?.iter().any(|address| address.starts_with("https:")))
}

/// Where a source's key is downloaded from, if it is.
pub fn key_download(cx: &Context, source: &AptSource) -> Result<Option<Source>> {
    let download = source.key_url().map(|url| Source::of(cx, &PerPlatform::All(url.into()), None));
    download.transpose().map_err(|error| error.hint("run `preflight lock`, or keep the key beside the profile"))
}

/// Returns the text of a source's key file, after any download.
pub fn key(cx: &Context, source: &AptSource) -> Result<Option<String>> {
    let Some(download) = key_download(cx, source)? else { return Ok(source.key.clone()) };
    let key = Key::parse(&fetch_small(cx, &download)?).map_err(|error| error.at(&download.url))?;
    Ok(Some(downloaded_key(&key, &download)))
}

/// The comments tie a key to its download, so that a check can know it again without the network.
pub fn downloaded_key(key: &Key, download: &Source) -> String {
    key.armoured(&[format!("download {}", download.sha256), format!("packets {}", key.sha256())])
}

fn fetch_small(cx: &Context, download: &Source) -> Result<Vec<u8>> {
    let file = download.fetch(cx, &Tally::new(format!("downloading {},", download.url)))?;
    let mut bytes = Vec::new();
    fs::copy(&mut file.take(fs::MAX_FILE_SIZE), &mut bytes, &cx.state)?;
    Ok(bytes)
}

/// The sha256 of a package's file for this machine.
pub fn deb_sha256(cx: &Context, deb: &Deb) -> Result<String> {
    match (&deb.url, &deb.content) {
        (Some(url), _) => Ok(Source::of(cx, url, deb.sha256.as_ref())?.sha256),
        (None, Some(content)) => Ok(content.sha256().into()),
        (None, None) => Err(Error::new("the saved copy of its file is missing or damaged")
            .hint("apply the profile again, and name it with -p")),
    }
}

/// Hands apt the file of a package under `[packages.deb]`.
pub fn add_deb(cx: &Context, apt: &mut Apt, name: &str, architecture: &str) -> Result<DebFile> {
    let deb = &cx.profile.packages.deb[name];
    let Some(url) = &deb.url else {
        return apt.add_deb(name, deb.content.as_ref().map_or(&[][..], |content| &content.bytes), architecture);
    };
    let download = Source::of(cx, url, deb.sha256.as_ref()).map_err(|error| error.at(name))?;
    apt.add_deb(name, download.fetch(cx, &Tally::new(format!("downloading {name},")))?, architecture)
}

/// An apt that reads the machine's configuration as if `files` were in place.
pub fn apt_with(cx: &Context, files: &Files) -> Result<Apt> {
    let mut apt = Apt::new(&cx.fetching_env(), timeout(cx.profile)?)?;
    apt.pretend(files)?;
    Ok(apt)
}
