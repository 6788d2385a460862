//! Where a download comes from: an http, https or file URL. Errors that may pass are retried.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{
    Env, fs,
    http::{HttpErrorKind, HttpRequest},
    watch::WatchedFile,
};
use crate::{
    Error, Result,
    error::{ErrorContext, ErrorKind},
    text::secret,
};

const TIMEOUT: Duration = Duration::from_secs(1800);
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause before each further attempt.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];

/// Where an administrator puts a company's authorities, which only the ca-certificates package adds to the bundle.
pub const LOCAL_AUTHORITIES: &str = "/usr/local/share/ca-certificates";

#[derive(Clone)]
pub struct Location {
    url: Url,
    /// `None` for a file. Its copies share their connections.
    request: Option<HttpRequest>,
}

impl Location {
    /// The proxy and the authorities are those of `env`, with the PEM files in `authorities`.
    pub fn new(url: &str, env: &Env, authorities: &[PathBuf]) -> Result<Self> {
        if let Some(url) = Url::parse(url).ok().filter(|url| url.scheme() == "file") {
            return Ok(Self { url, request: None });
        }
        let mut request = HttpRequest::new(url, env, &[])?.following_redirects().timeout(TIMEOUT);
        request.tls.has_built_in = request.tls.authorities.is_empty();
        request.tls.authorities.extend(authorities.iter().cloned().chain([LOCAL_AUTHORITIES.into()]));
        if let Some(login) = authorization(&request.url) {
            request = request.header("Authorization", &login);
        }
        Ok(Self { url: request.url.clone(), request: Some(request.pooled(IDLE_TIMEOUT)?) })
    }

    /// Adds a header, which is also sent for all that is [joined](Self::join) to it. A redirect drops `Authorization`.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { request: self.request.map(|request| request.header(name, value)), ..self }
    }

    /// What lies at `path` below it.
    pub fn join(&self, path: &str) -> Self {
        let mut joined = self.clone();
        joined.url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        if let Some(request) = &mut joined.request {
            request.url = joined.url.clone();
        }
        joined
    }

    /// What lies at the path and query of `url`, on the same server.
    pub fn with_path_of(mut self, url: &Url) -> Self {
        self.url.set_path(url.path());
        self.url.set_query(url.query());
        if let Some(request) = &mut self.request {
            request.url = self.url.clone();
        }
        self
    }

    /// Its address, without a login or a query.
    pub fn shown(&self) -> String {
        let mut url = self.url.clone();
        let _ = (url.set_username(""), url.set_password(None));
        url.set_query(None);
        secret::redact(url.as_str())
    }

    /// Passes its content to `consume`, and starts again if the server or the connection fails, or `consume` returns an
    /// error of the kind `Passing`. If nothing is there, the error's kind is `NotFound`.
    pub fn read<T>(&self, mut consume: impl FnMut(&mut Body) -> Result<T>) -> Result<T> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let result = self.open().and_then(|mut body| {
                consume(&mut body).map_err(|error| match body.failure {
                    Some(cause) => Error::new(format!("the download of {} was cut short: {cause}", self.shown()))
                        .with_kind(ErrorKind::Passing),
                    None => error,
                })
            });
            match (result, pauses.next()) {
                (Err(error), Some(pause)) if error.kind == ErrorKind::Passing => thread::sleep(pause),
                (result, _) => return result,
            }
        }
    }

    fn open(&self) -> Result<Body> {
        let Some(request) = &self.request else {
            let path =
                self.url.to_file_path().map_err(|()| "it is not a path on this machine").context(|| &self.url)?;
            let Some(found) = fs::metadata(&path)? else {
                return Err(Error::new(format!("there is no file {}", path.display())).with_kind(ErrorKind::NotFound));
            };
            let stream = Box::new(open_file(&path)?);
            return Ok(Body { stream, url: self.url.clone(), size: Some(found.len()), failure: None });
        };
        let response = request.get().map_err(|failure| match failure.cause {
            HttpErrorKind::Connection | HttpErrorKind::Lookup | HttpErrorKind::TimedOut | HttpErrorKind::Proxy => {
                Error::from(failure).with_kind(ErrorKind::Passing)
            }
            HttpErrorKind::Certificate => {
                Error::from(failure).hint("if your company has its own authority, name its file in SSL_CERT_FILE")
            }
            _ => failure.into(),
        })?;
        let size = response.header("content-length").and_then(|length| length.parse().ok());
        let kind = match response.status {
            200..300 => return Ok(Body { stream: response.body, url: response.url, size, failure: None }),
            404 | 410 => ErrorKind::NotFound,
            408 | 429 | 500.. => ErrorKind::Passing,
            _ => ErrorKind::Other,
        };
        Err(Error::new(format!("{} answers with status {}", self.shown(), response.status)).with_kind(kind))
    }
}

/// The header for the login in an address, if it has one. ureq would send it without decoding it.
pub fn authorization(url: &Url) -> Option<String> {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (login != ":").then(|| format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)))))
}

/// Opens a file to read it in pieces. A pipe does not block it.
pub fn open_file(path: &Path) -> Result<WatchedFile> {
    let file = fs::attempt("read", "an open", path, || fs::open(path, fs::OFlags::RDONLY | fs::OFlags::NONBLOCK))?;
    Ok(WatchedFile(file, path.into()))
}

/// The content of a download.
pub struct Body {
    stream: Box<dyn Read>,
    /// Where it comes from, after any redirects.
    pub url: Url,
    /// Its length, if the server tells it.
    pub size: Option<u64>,
    /// Why a read failed, which tells a broken connection from a full disk or a damaged archive.
    failure: Option<String>,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.clone()));
        }
        self.stream.read(buffer).inspect_err(|error| {
            if error.kind() != io::ErrorKind::Interrupted {
                self.failure = Some(error.to_string());
            }
        })
    }
}
