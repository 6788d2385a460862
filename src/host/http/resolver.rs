//! Looks each host up once, and not for each request.
//!
//! ureq asks for the address even where it has a connection to use again. A few hundred packages then make so many queries
//! that a name server drops some, and each loss costs five seconds, for other programs too.

use std::{fmt, time::Instant};

use ureq::{
    config::Config,
    http::Uri,
    unversioned::{
        resolver::{ResolvedSocketAddrs, Resolver},
        transport::NextTimeout,
    },
};

use crate::host::parallel::OnceMap;

/// How long an answer may be used, so that a long download still follows a server that moves.
const MAX_AGE_SECONDS: u64 = 30;

pub struct CachingResolver<R> {
    inner: R,
    started: Instant,
    /// By origin and period of [`MAX_AGE_SECONDS`]. `None` where the first look-up failed.
    answers: OnceMap<(String, u64), Option<ResolvedSocketAddrs>>,
}

impl<R> CachingResolver<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, started: Instant::now(), answers: OnceMap::default() }
    }
}

impl<R> fmt::Debug for CachingResolver<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CachingResolver")
    }
}

impl<R: Resolver> Resolver for CachingResolver<R> {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let look_up = || self.inner.resolve(uri, config, timeout);
        let origin = format!("{:?} {:?} {:?}", uri.scheme(), uri.host(), uri.port_u16());
        let period = self.started.elapsed().as_secs() / MAX_AGE_SECONDS;
        let mut own_error = None;
        let answer = self.answers.get_or_init((origin, period), || look_up().map_err(|it| own_error = Some(it)).ok());
        match (answer, own_error) {
            (Some(addresses), _) => Ok(addresses),
            (None, Some(error)) => Err(error),
            // A failure may pass, so it is not taken as the answer.
            (None, None) => look_up(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::host::parallel;

    #[derive(Debug, Default)]
    struct Counter(AtomicUsize);

    impl Resolver for Counter {
        fn resolve(&self, uri: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
            self.0.fetch_add(1, Relaxed);
            if uri.host() == Some("missing") { Err(ureq::Error::HostNotFound) } else { Ok(self.empty()) }
        }
    }

    #[test]
    fn an_origin_is_looked_up_once_and_a_failure_each_time() {
        let resolver = CachingResolver::new(Counter::default());
        let timeout = NextTimeout::default();
        let resolves = |url: &&str| resolver.resolve(&url.parse().unwrap(), &Config::default(), timeout).is_ok();
        let urls = ["https://a/1", "https://a/2", "http://a/1", "https://a:1/1", "https://b/1"].repeat(20);
        assert!(!parallel::map(&urls, 8, resolves).contains(&false));
        assert_eq!(resolver.inner.0.load(Relaxed), 4);
        assert!(!["https://missing/1", "https://missing/2"].iter().any(resolves));
        assert_eq!(resolver.inner.0.load(Relaxed), 6);
    }
}
