//! The shared store: a [log] in one Redis string, on the server's clock.

mod legacy;
mod log;
mod session;

use std::{path::Path, time::Instant};

use parking_lot::Mutex;
use redis::{Client, ConnectionAddr, IntoConnectionInfo, RedisError, TlsCertificates};
use session::{RedisSession, SessionError, TICK};

use super::{Deadlines, Health, OPERATION_TIMEOUT, Store, StoreFailure, Waker};
use crate::{
    Error, Result, bail,
    error::ErrorContext,
    host::fs,
    quota::{
        LeaseId, Notice,
        rule::{Operation, Outcome},
    },
};

const ACL_RULES: &str = "~preflight:quota:* +evalsha +script|load +time +get +getrange +set +append";

pub struct RedisStore {
    client: Client,
    url: String,
    /// The braces keep a quota's keys on one shard.
    key: String,
    idle: Mutex<Vec<RedisSession>>,
}

impl RedisStore {
    /// `ca` is a PEM file with the certificates that vouch for the server.
    pub fn new(url: &str, password: Option<&str>, ca: Option<&Path>, name: &str) -> Result<Self> {
        let unusable = || format!("cannot use {url}");
        let mut info = url.into_connection_info().context(unusable)?;
        let mut settings = info.redis_settings().clone().set_skip_set_lib_name();
        if let Some(password) = password {
            settings = settings.set_password(password);
        }
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        info = info.set_redis_settings(settings).set_tcp_settings(tcp);
        if let ConnectionAddr::TcpTls { .. } = info.addr() {
            // The redis crate uses the process's default, and rustls panics if it has none. A program's own stays.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        let client = match ca {
            None => Client::open(info),
            Some(path) => {
                let Some(pem) = fs::read(path)? else { bail!("there is no file at {}", path.display()) };
                Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(pem) })
            }
        };
        let key = format!("preflight:quota:{{{name}}}");
        Ok(Self { client: client.context(unusable)?, url: url.into(), key, idle: Mutex::default() })
    }

    /// Runs `work` on an idle connection, or on a new one if there is none or the server has closed it.
    fn with_session<T>(
        &self,
        deadline: Instant,
        work: impl Fn(&mut RedisSession) -> Result<T, SessionError>,
    ) -> Result<T, StoreFailure> {
        let attempt = |mut session: RedisSession| {
            session.set_deadline(deadline)?;
            let result = work(&mut session)?;
            self.idle.lock().push(session);
            Ok(result)
        };
        let afresh = || attempt(RedisSession::connect(&self.client, &self.key, deadline)?);
        let idle = self.idle.lock().pop();
        let result = match idle.map(attempt) {
            Some(Err(SessionError::Server(error))) if !error.is_timeout() => afresh(),
            Some(result) => result,
            None => afresh(),
        };
        result.map_err(|failure| self.explain(failure))
    }

    fn explain(&self, error: SessionError) -> StoreFailure {
        let Self { key, url, .. } = self;
        let cause = match error {
            SessionError::Newer(flaw) => return flaw.refusal(format_args!("{key} at {url}")).into(),
            SessionError::Unstable => return Error::new(format!("something keeps damaging {key} at {url}")).into(),
            SessionError::Server(cause) => cause,
        };
        if cause.is_timeout() {
            return StoreFailure::Unanswered(Error::new(format!("Redis at {url} does not answer")));
        }
        let error = Error::new(format!("cannot use Redis at {url}: {cause}"));
        if cause.kind() == redis::ErrorKind::AuthenticationFailed || cause.code() == Some("NOAUTH") {
            return error.hint("check the secret that the quota's `password` names").into();
        }
        // Inside a script, a refusal does not name its command.
        if cause.code() == Some("NOPERM")
            || ["user executing the script", "ACL failure"].iter().any(|words| error.message.contains(words))
        {
            return error.hint(format!("its user needs {ACL_RULES}")).into();
        }
        if may_pass(&cause) { StoreFailure::Unreachable(error) } else { error.into() }
    }
}

/// Whether this is how a server looks while it restarts, fails over or is cut off. That includes a name that does not
/// resolve, since a container's name goes with the container.
fn may_pass(error: &RedisError) -> bool {
    if error.is_io_error() {
        // rustls refuses a certificate with an I/O error, whose kind the redis crate does not expose.
        return !error.to_string().contains("certificate");
    }
    matches!(error.code(), Some("LOADING" | "BUSY" | "READONLY" | "MASTERDOWN"))
}

impl Store for RedisStore {
    fn apply(
        &self,
        operation: &Operation,
        deadlines: Deadlines,
        notify: &dyn Fn(Notice),
    ) -> Result<Outcome, StoreFailure> {
        self.with_session(deadlines.answer, |session| match *operation {
            Operation::Look(limits) => session.look(limits, notify),
            _ => session.apply(operation, notify),
        })
    }

    fn health(&self) -> Result<Health> {
        let (found, now) = self.with_session(Instant::now() + OPERATION_TIMEOUT, |session| {
            session.test_rights()?;
            Ok(session.read()?)
        })?;
        Ok(Health::of(found, now))
    }

    fn waker(&self, id: LeaseId) -> Waker<'_> {
        Box::new(move |time| {
            let until = Instant::now() + time;
            let listen = |session: &mut RedisSession| Ok(session.listen(id, time - TICK)?);
            if time < TICK * 2 || !matches!(self.with_session(until + OPERATION_TIMEOUT / 5, listen), Ok(true)) {
                std::thread::sleep(until.saturating_duration_since(Instant::now()));
            }
        })
    }

    fn wake(&self, id: LeaseId) {
        let _ = self.with_session(Instant::now() + OPERATION_TIMEOUT, |session| Ok(session.wake(id)?));
    }

    fn disconnect(&self) {
        self.idle.lock().clear();
    }
}
