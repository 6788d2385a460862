//! Where this machine gets Python's packages, by the settings that uv and pip read.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use crate::{
    Result, bail,
    error::ErrorContext,
    host::{Env, fs},
    text::{self, secret},
};

/// Each address holds its login, if it has one.
#[derive(Clone, Default)]
pub struct Settings {
    /// `None` stands for uv's own default.
    pub default_index: Option<Url>,
    /// These are asked before the default.
    pub extra_indexes: Vec<Url>,
    /// Folders of wheels, or pages that link to some.
    pub find_links: Vec<Url>,
    /// Only `find_links` are to be used.
    pub no_index: bool,
    pub index_strategy: Option<String>,
    pub exclude_newer: Option<String>,
    /// PEM files to trust, beside the machine's own.
    pub authorities: Vec<PathBuf>,
    /// The caller's environment, with pip's proxy if it has none of its own.
    pub route: Env,
}

/// What one file, or one program's variables, say. The names are those of `uv.toml`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Layer {
    index: Vec<NamedIndex>,
    index_url: Option<String>,
    extra_index_url: Vec<String>,
    find_links: Vec<String>,
    no_index: Option<bool>,
    index_strategy: Option<String>,
    /// A string, unless it is `false`.
    exclude_newer: Option<serde_json::Value>,
    pip: Option<Box<Layer>>,
    #[serde(skip)]
    cert: Option<String>,
    #[serde(skip)]
    proxy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedIndex {
    name: Option<String>,
    url: String,
    default: bool,
    /// It serves only the packages that a project ties to it.
    explicit: bool,
    format: Option<String>,
}

impl Settings {
    pub fn read(env: &Env) -> Result<Self> {
        let mut layers = vec![uv_variables(env), pip_layer(|key| pip_variable(env, key))];
        layers.extend(uv_files(env)?);
        layers.push(pip_files(env)?);
        let netrc = env.non_empty("NETRC").map_or_else(|| env.home().join(".netrc"), PathBuf::from);
        let netrc = fs::read_text(&netrc).ok().flatten().unwrap_or_default();
        let address = |text: &str, name: Option<&str>| with_login(text, name, env, &netrc);

        let mut settings = Self { route: env.clone(), ..Self::default() };
        for layer in &layers {
            let mut defaults = Vec::new();
            for index in layer.index.iter().filter(|index| index.default || !index.explicit) {
                let list = match index.format.as_deref() {
                    Some("flat") => &mut settings.find_links,
                    _ if index.default => &mut defaults,
                    _ => &mut settings.extra_indexes,
                };
                list.push(address(&index.url, index.name.as_deref())?);
            }
            for (texts, list) in [
                (layer.index_url.as_slice(), &mut defaults),
                (&layer.extra_index_url, &mut settings.extra_indexes),
                (&layer.find_links, &mut settings.find_links),
            ] {
                for text in texts {
                    list.push(address(text, None)?);
                }
            }
            settings.default_index = settings.default_index.or(defaults.into_iter().next());
        }
        settings.no_index = layers.iter().find_map(|layer| layer.no_index).unwrap_or_default();
        settings.index_strategy = layers.iter().find_map(|layer| layer.index_strategy.clone());
        let exclude_newer = layers.iter().find_map(|layer| layer.exclude_newer.as_ref());
        settings.exclude_newer = exclude_newer.and_then(|value| value.as_str()).map(String::from);
        let variables = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].map(|name| env.non_empty(name));
        let files = variables.into_iter().chain(layers.iter().map(|layer| layer.cert.as_deref())).flatten();
        settings.authorities = files.unique().map(PathBuf::from).collect();
        if !env.iter().any(|(name, _)| is_proxy(name))
            && let Some(proxy) = layers.iter().find_map(|layer| layer.proxy.as_deref())
        {
            settings.route.extend(["http_proxy", "https_proxy"].map(|name| (name, proxy)));
        }
        Ok(settings)
    }
}

pub fn is_proxy(variable: &str) -> bool {
    text::is_among("http_proxy https_proxy all_proxy", &variable.to_lowercase())
}

fn words(text: Option<&str>) -> Vec<String> {
    text.unwrap_or_default().split_whitespace().map(String::from).collect()
}

fn is_true(text: &str) -> bool {
    text::is_among("1 true yes on", &text.to_lowercase())
}

fn uv_variables(env: &Env) -> Layer {
    // An index may be given as `NAME=URL`.
    let index = |text: String, default| match text.split_once('=').filter(|(name, _)| !name.contains([':', '/'])) {
        Some((name, url)) => NamedIndex { name: Some(name.into()), url: url.into(), default, ..NamedIndex::default() },
        None => NamedIndex { url: text, default, ..NamedIndex::default() },
    };
    let extra = words(env.get("UV_INDEX")).into_iter().map(|text| index(text, false));
    Layer {
        index: extra.chain(env.non_empty("UV_DEFAULT_INDEX").map(|text| index(text.into(), true))).collect(),
        index_url: env.non_empty("UV_INDEX_URL").map(String::from),
        extra_index_url: words(env.get("UV_EXTRA_INDEX_URL")),
        find_links: env.non_empty("UV_FIND_LINKS").iter().flat_map(|text| text.split(',')).map(String::from).collect(),
        index_strategy: env.non_empty("UV_INDEX_STRATEGY").map(String::from),
        exclude_newer: env.non_empty("UV_EXCLUDE_NEWER").map(Into::into),
        ..Layer::default()
    }
}

/// The user's `uv.toml` and then the system's, each with its table `pip` first.
fn uv_files(env: &Env) -> Result<Vec<Layer>> {
    let files = match env.non_empty("UV_CONFIG_FILE") {
        Some(file) => vec![file.into()],
        None if env.get("UV_NO_CONFIG").is_some_and(is_true) => Vec::new(),
        None => [env.xdg("CONFIG", &env.home(), ".config"), env.sysconf().join("xdg"), env.sysconf()]
            .map(|dir| dir.join("uv/uv.toml"))
            .into(),
    };
    let mut layers = Vec::new();
    for path in files {
        let Some(text) = fs::read_text(&path)? else { continue };
        let text = text::without_bom(&text);
        // The whole error would quote the line, which may hold a login.
        let mut layer: Layer = toml_edit::de::from_str(text)
            .map_err(|error| error.message().to_owned())
            .context(|| format!("cannot understand {}", path.display()))?;
        layers.extend(layer.pip.take().map(|pip| *pip));
        layers.push(layer);
    }
    Ok(layers)
}

fn pip_variable(env: &Env, key: &str) -> Option<String> {
    env.non_empty(&format!("PIP_{}", key.to_uppercase().replace('-', "_"))).map(String::from)
}

fn pip_layer(get: impl Fn(&str) -> Option<String>) -> Layer {
    Layer {
        index_url: get("index-url"),
        extra_index_url: words(get("extra-index-url").as_deref()),
        find_links: words(get("find-links").as_deref()),
        no_index: get("no-index").as_deref().map(is_true),
        cert: get("cert"),
        proxy: get("proxy"),
        ..Layer::default()
    }
}

/// What `pip install` would make of every `pip.conf`.
fn pip_files(env: &Env) -> Result<Layer> {
    let (home, etc) = (env.home(), env.sysconf());
    let dirs = [etc.join("xdg/pip"), etc, home.join(".pip"), env.xdg("CONFIG", &home, ".config").join("pip")];
    let named = env.non_empty("PIP_CONFIG_FILE").map(PathBuf::from);
    if named.as_deref() == Some(Path::new("/dev/null")) {
        return Ok(Layer::default());
    }
    let mut values = BTreeMap::new();
    for path in dirs.iter().map(|dir| dir.join("pip.conf")).chain(named) {
        values.extend(ini_values(text::without_bom(&fs::read_text(&path)?.unwrap_or_default())));
    }
    Ok(pip_layer(|key| {
        let value = ["install", "global"].iter().find_map(|section| values.get(&format!("{section}.{key}")))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }))
}

/// The values of a file for Python's configparser, by `section.key`. A value goes on in lines that are indented further.
fn ini_values(text: &str) -> Vec<(String, String)> {
    let mut values: Vec<(String, String)> = Vec::new();
    let (mut section, mut key_indent) = ("", usize::MAX);
    for whole in text.lines() {
        let (line, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((_, value)) = values.last_mut().filter(|_| indent > key_indent) {
            value.extend([" ", line]);
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            (section, key_indent) = (name, usize::MAX);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            values.push((format!("{section}.{}", key.trim().to_lowercase().replace('_', "-")), value.into()));
            key_indent = indent;
        }
    }
    values
}

/// Parses an address or a folder. Its login is its own, or that of uv's variables for the index `name`, or netrc's.
fn with_login(address: &str, name: Option<&str>, env: &Env, netrc: &str) -> Result<Url> {
    let url = Url::from_file_path(address).ok().or_else(|| Url::parse(address).ok());
    let Some(mut url) = url.filter(|url| matches!(url.scheme(), "http" | "https" | "file")) else {
        let shown = address.rsplit('@').next().unwrap_or_default();
        bail!("`{shown}`, in the settings of uv or pip, is neither an address nor an absolute path");
    };
    let variable = |part: &str| {
        let name = name?.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        env.non_empty(&format!("UV_INDEX_{name}_{part}"))
    };
    let login = match [variable("USERNAME"), variable("PASSWORD")] {
        [None, None] if url.password().is_some() => None,
        [None, None] => netrc_login(netrc, url.host_str().unwrap_or_default()),
        given => Some(given.map(Option::unwrap_or_default)),
    };
    // `Url` escapes all else that needs it.
    if let Some([user, password]) = login.map(|login| login.map(|part| part.replace('%', "%25"))) {
        let _ = (url.set_username(&user), url.set_password(Some(&password)));
    }
    // A login that is only a name is a token.
    let hidden = url.password().unwrap_or(url.username());
    for spelling in [hidden, &percent_decode_str(hidden).decode_utf8_lossy()] {
        secret::remember_if_named("password", spelling);
    }
    Ok(url)
}

fn netrc_login<'a>(netrc: &'a str, host: &str) -> Option<[&'a str; 2]> {
    let lines = netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"')).collect_vec();
    let start = words.windows(2).position(|pair| pair == ["machine", host])?;
    let entry = words[start + 2..].chunks_exact(2).take_while(|pair| !matches!(pair[0], "machine" | "default"));
    let value = |key| entry.clone().find(|pair| pair[0] == key).map(|pair| pair[1]);
    Some([value("login").unwrap_or_default(), value("password")?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_an_index_is_followed() {
        let named =
            "[[index]]\nname = 'our-own'\nurl = 'https://d.test/'\n[[index]]\nurl = 'https://e.test/'\nexplicit = true";
        for (file, text, variable, expected) in [
            ("pip.conf", "[global]\nindex-url = https://a.test/", ("", ""), "https://a.test/"),
            ("pip.conf", "[global]\nindex-url = https://a.test/", ("PIP_INDEX_URL", "/srv/x"), "file:///srv/x"),
            (
                ".pip/pip.conf",
                "\u{feff}# ours\r\n[install]\r\n  extra_index_url:\r\n    https://b.test/\r\n    https://c.test/\r\n  pre = 1",
                ("", ""),
                "https://b.test/ https://c.test/",
            ),
            (
                "uv/uv.toml",
                "index-url = 'https://a.test/'\npip.index-url = 'https://b.test/'",
                ("", ""),
                "https://b.test/",
            ),
            (".config/uv/uv.toml", named, ("UV_INDEX_OUR_OWN_PASSWORD", "p@ss%41"), "https://:p%40ss%2541@d.test/"),
            (
                ".netrc",
                "machine a.test login no password no\nmachine f.test\n login me\n password hush-hush",
                ("UV_DEFAULT_INDEX", "ours=https://f.test/"),
                "https://me:hush-hush@f.test/",
            ),
        ] {
            let home = tempfile::tempdir().unwrap();
            fs::create_open_dir(fs::dir_of(&home.path().join(file))).unwrap();
            fs::write_new(&home.path().join(file), text.as_bytes(), 0o600).unwrap();
            let env = Env::default().with("HOME", home.path()).with("PREFLIGHT_SYSCONFDIR", home.path());
            let settings = Settings::read(&env.with(variable.0, variable.1)).unwrap();
            assert_eq!(settings.extra_indexes.iter().chain(&settings.default_index).join(" "), expected);
        }
    }
}
