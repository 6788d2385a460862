//! `preflight quota serve`

use std::{
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    time::Duration,
};

use url::Url;

use crate::{
    Error, Result, bail,
    cli::print,
    error::ErrorContext,
    host::{
        Env,
        supervisor::{Abort, Supervisor},
    },
    meter::{self, BaseUrl, Entrance, LogFile, Meter, Origin, Route},
    profile::{self, Profile},
};

/// How long the requests in flight may take once it is asked to stop.
const DRAIN_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// A quota of the profile
    name: String,
    /// The provider's base URL, which the printed one stands for
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// The address and port to listen on; port 0 is a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Append a line to this file for each request for a model
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

impl Args {
    /// Serves until a signal asks to stop.
    pub fn run(self, supervisor: &Supervisor, profile: Profile, offline: bool) -> Result<(), Abort> {
        let (meter, address) = supervisor.wait_for_disk(move || self.start(&profile, offline))?;
        meter::raise_descriptor_limit();
        print(&format!("http://{address}\n"))?;
        let watched = meter.clone();
        let ended = supervisor.wait(move || {
            loop {
                if let Some(failure) = watched.failure() {
                    bail!("the relay {failure}");
                }
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        if let Err(Abort::Signal(_)) = ended {
            let draining = meter.clone();
            // A second signal ends this wait too.
            let _ = supervisor.wait(move || {
                draining.drain(DRAIN_TIME);
                Ok(())
            });
        }
        meter.stop();
        ended
    }

    fn start(self, profile: &Profile, offline: bool) -> Result<(Meter, SocketAddr)> {
        let quota = meter::open_quota(profile, &self.name, &Env::current(), offline)?;
        let base = self.base_url().map_err(|error| error.at("--upstream"))?;
        // A store that cannot be used would refuse every request.
        quota.status()?;
        let failed = || format!("cannot listen on {}", self.listen);
        let listener = TcpListener::bind(self.listen).context(failed)?;
        let address = listener.local_addr().context(failed)?;
        let Origin { host, port, .. } = &base.route.origin;
        if *port == address.port() && ["localhost", "127.0.0.1", "::1", &address.ip().to_string()].contains(&&**host) {
            bail!("--upstream is the relay's own address");
        }
        let log = self.log.as_deref().map(LogFile::open).transpose()?;
        let on_record = Box::new(move |record| log.iter().for_each(|log| log.append(&record)));
        let entrance = Entrance::BaseUrl(base);
        Ok((Meter::start(meter::Config { listener, entrance, quota: Some(quota), budget: None, on_record })?, address))
    }

    fn base_url(&self) -> Result<BaseUrl> {
        let url: Url = profile::base_url(&self.upstream, "it", "let each client send its own")?;
        let (Some(origin), None) = (Origin::parse(url.as_str()), url.query()) else {
            return Err(Error::new("it cannot hold a query").hint("let the client add that to each request"));
        };
        let env = Env::current();
        let route = Route::new(origin, &Route::usual_client(&env), &env);
        Ok(BaseUrl { route: route.into(), prefix: url.path().trim_end_matches('/').into() })
    }
}
