//! Finds wheels in this machine's indexes, through the simple API in HTML, which every index has.

use std::{io::Read, sync::LazyLock};

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use regex::Regex;
use url::Url;

use super::{settings::Settings, uv::Uv};
use crate::{
    Error, Result, bail,
    error::{ErrorContext, ErrorKind},
    host::{
        fs,
        location::{Location, authorization},
        parallel::OnceMap,
    },
    profile::{CondaPins, WheelName},
    store::Builder,
    text,
};

const MAX_PAGE_SIZE: u64 = 256 << 20;

pub struct Indexes {
    settings: Settings,
    /// In the order in which they are asked.
    sources: Vec<Source>,
    /// One for each server and login, so that requests share their connections.
    servers: OnceMap<(String, Option<String>), Result<Location>>,
}

struct Source {
    url: Url,
    /// It lists the files of all projects together.
    is_flat: bool,
}

/// A file that an index offers.
pub struct Link {
    pub file: String,
    pub requires_python: Option<String>,
    pub is_yanked: bool,
    url: Url,
}

impl Indexes {
    /// If the machine names no index, uv is asked for its default, and is run with a Python like `python`.
    pub fn new(builder: &Builder, settings: &Settings, python: &CondaPins) -> Result<Self> {
        let mut sources =
            Vec::from_iter(settings.find_links.iter().map(|url| Source { url: url.clone(), is_flat: true }));
        if !settings.no_index {
            let default = match &settings.default_index {
                Some(url) => url.clone(),
                None => Uv::new(builder, settings, python)?.default_index()?,
            };
            let indexes = settings.extra_indexes.iter().cloned().chain([default]).unique();
            sources.extend(indexes.map(|url| Source { url, is_flat: false }));
        }
        Ok(Self { settings: settings.clone(), sources, servers: OnceMap::default() })
    }

    /// Where a wheel is. Its hash is pinned, so any index that has a file of its name will do.
    pub fn locate(&self, file: &str) -> Result<Location> {
        let Some(WheelName { project, .. }) = WheelName::parse(file) else { bail!("it is not a wheel") };
        let mut failure = None;
        for source in &self.sources {
            match self.links_in(source, &project) {
                Ok(links) => match links.iter().find(|link| link.file == file) {
                    Some(link) => return self.location(source, &link.url),
                    None => continue,
                },
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| {
            let asked = text::list(self.sources.iter().map(|source| without_login(&source.url)));
            Error::new(format!("it is in none of this machine's indexes: {asked}"))
                .hint("name one that has it, or choose anew with `preflight lock --update`")
        }))
    }

    /// The files of a project, from the first index that answers with any.
    pub fn links(&self, project: &str) -> Vec<Link> {
        let mut answers = self.sources.iter().filter_map(|source| self.links_in(source, project).ok());
        answers.find(|links| !links.is_empty()).unwrap_or_default()
    }

    /// The wheels of a project in one source.
    fn links_in(&self, source: &Source, project: &str) -> Result<Vec<Link>> {
        let mut page = without_login(&source.url);
        if !source.is_flat {
            let file = if page.scheme() == "file" { "index.html" } else { "" };
            page.set_path(&format!("{}/{project}/{file}", page.path().trim_end_matches('/')));
        }
        let mut links = match page.to_file_path() {
            Ok(dir) if page.scheme() == "file" && fs::is_dir(&dir)? => {
                fs::list(&dir)?.iter().filter_map(|path| Url::from_file_path(path).ok()).map(Link::to).collect()
            }
            _ => self.read_page(source, &page)?,
        };
        links.retain(|link| WheelName::parse(&link.file).is_some_and(|wheel| wheel.project == project));
        Ok(links)
    }

    fn read_page(&self, source: &Source, page: &Url) -> Result<Vec<Link>> {
        let location = self.location(source, page)?.header("Accept", "text/html").header("Accept-Encoding", "gzip");
        let links = location.read(|body| {
            let unreadable = || format!("cannot read {}", location.shown());
            let mut html = Vec::new();
            body.take(MAX_PAGE_SIZE).read_to_end(&mut html).context(unreadable)?;
            if html.starts_with(&[0x1f, 0x8b]) {
                let packed = std::mem::take(&mut html);
                flate2::read::GzDecoder::new(&packed[..])
                    .take(MAX_PAGE_SIZE)
                    .read_to_end(&mut html)
                    .context(unreadable)?;
            }
            Ok(parse_page(&String::from_utf8_lossy(&html), &body.url))
        });
        match links {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Vec::new()),
            other => other,
        }
    }

    /// A source's login goes only to its own server.
    fn location(&self, source: &Source, url: &Url) -> Result<Location> {
        if url.scheme() == "file" {
            return Location::new(url.as_str(), &self.settings.route, &[]);
        }
        let login =
            authorization(url).or_else(|| authorization(&source.url).filter(|_| source.url.origin() == url.origin()));
        let origin = url.origin().ascii_serialization();
        let server = self.servers.get_or_init((origin.clone(), login.clone()), || {
            let server = Location::new(&origin, &self.settings.route, &self.settings.authorities)?;
            Ok(match &login {
                Some(login) => server.header("Authorization", login),
                None => server,
            })
        });
        Ok(server?.with_path_of(url))
    }
}

impl Link {
    fn to(url: Url) -> Self {
        Self { file: file_name(url.path()), requires_python: None, is_yanked: false, url }
    }
}

/// The last part of an address.
pub fn file_name(address: &str) -> String {
    let path = address.split(['?', '#']).next().unwrap_or_default();
    percent_decode_str(path.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
}

fn without_login(url: &Url) -> Url {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url
}

/// The links of the page at `url`. Only a page that is a file may link to one.
fn parse_page(html: &str, url: &Url) -> Vec<Link> {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?i-u:<(a|base)\s)((?:"[^"]*"|'[^']*'|[^'">])*)>"#).expect("it is valid"));
    let (mut base, mut links) = (url.clone(), Vec::new());
    for (_, [tag, attributes]) in TAG.captures_iter(html).map(|found| found.extract()) {
        let Some(target) = attribute(attributes, "href").and_then(|href| base.join(&href).ok()) else { continue };
        if tag.eq_ignore_ascii_case("base") {
            base = target;
        } else if target.scheme() != "file" || url.scheme() == "file" {
            let requires_python = attribute(attributes, "data-requires-python");
            links.push(Link { requires_python, is_yanked: attributes.contains("data-yanked"), ..Link::to(target) });
        }
    }
    links
}

fn attribute(attributes: &str, name: &str) -> Option<String> {
    let rest = attributes.split_once(name)?.1.trim_start().strip_prefix('=')?.trim_start();
    let value = match rest.chars().next()? {
        quote @ ('"' | '\'') => rest[1..].split(quote).next()?,
        _ => rest.split_whitespace().next()?,
    };
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&#43;", "+"), ("&#61;", "="), ("&amp;", "&")];
    Some(entities.iter().fold(value.to_owned(), |value, (entity, character)| value.replace(entity, character)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_gives_its_links() {
        let html = "<a data-requires-python=\">=3.9,&lt;4\"\n href='../../f/a-1%2Bcpu-py3-none-any.whl?x=1&amp;y#sha256=0'>\
                    <a href=\"file:///etc/b.whl\"><base href=//b.test/><A href=c.whl data-yanked>";
        let links = parse_page(html, &"https://a.test/simple/a/".parse().unwrap());
        let found =
            links.iter().map(|link| (&*link.file, link.url.as_str(), link.requires_python.as_deref(), link.is_yanked));
        let first = "https://a.test/f/a-1%2Bcpu-py3-none-any.whl?x=1&y#sha256=0";
        assert_eq!(
            found.collect_vec(),
            [
                ("a-1+cpu-py3-none-any.whl", first, Some(">=3.9,<4"), false),
                ("c.whl", "https://b.test/c.whl", None, true)
            ]
        );
    }
}
