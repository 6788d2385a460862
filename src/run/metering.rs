//! A run's meter: starting it, and what the receipt gets from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    net::{Ipv4Addr, TcpListener},
    num::NonZeroU64,
    sync::Arc,
};

use itertools::Itertools;
use parking_lot::Mutex;
use serde::Serialize;

use super::{args::RunArgs, invocation::Invocation, missed::AgentSearch, readiness::MeterPlan};
use crate::{
    Result,
    agent::Launch,
    check::Finding,
    error::ErrorContext,
    host::background::with_timeout,
    meter::{
        self, Authority, Entrance, LogFile, Meter, ProxyAccess, Record, Route, Tally,
        environment::{self, RunDir},
    },
    profile::Profile,
    text::secret,
};

/// How many models a receipt names. The log has them all.
const MAX_MODELS: usize = 100;

/// What a meter is made from.
pub struct MeterSetup {
    pub plan: MeterPlan,
    pub log: LogFile,
    pub offline: bool,
}

/// What the command is started with.
#[derive(Clone)]
pub struct MeterHandle {
    pub meter: Meter,
    /// What its environment gains.
    pub variables: BTreeMap<String, String>,
    /// Its words.
    pub command: Vec<OsString>,
}

pub struct Metering {
    pub handle: MeterHandle,
    launch: &'static Launch,
    dir: RunDir,
    budget: Option<NonZeroU64>,
    records: Arc<Mutex<Vec<Record>>>,
    search: AgentSearch,
}

/// What was really used, as opposed to what the settings say.
#[derive(Debug, Serialize)]
pub struct WireConditions {
    hosts: BTreeSet<String>,
    models: BTreeSet<String>,
    /// The highest output cap that was asked of each model.
    output_caps: BTreeMap<String, u64>,
    budget: Option<NonZeroU64>,
    /// Whether a client wanted a WebSocket, and had to use HTTP.
    websocket_refused: bool,
}

/// What a meter leaves.
pub struct Metered {
    pub usage: meter::Usage,
    pub conditions: WireConditions,
    pub findings: Vec<Finding>,
    /// The request log.
    pub log: Vec<u8>,
}

impl Metering {
    /// It must be called as the run's user, so that the meter reaches only what that user could.
    pub fn start(args: &RunArgs, profile: &Profile, launch: &'static Launch, setup: MeterSetup) -> Result<Self> {
        let MeterSetup { plan: MeterPlan { mut routes, arguments }, log, offline } = setup;
        let env = &launch.env;
        let quota = args.quota.as_ref().map(|name| meter::open_quota(profile, name, env, offline)).transpose()?;
        routes.iter_mut().for_each(|route| route.paced_by = args.quota.clone());
        let failed = || "cannot listen on loopback, for the meter";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(failed)?;
        let token = meter::new_token()?;
        secret::remember(&token);
        let proxy = environment::proxy_url(&token, listener.local_addr().context(failed)?.port());
        let origins = routes.iter().map(|route| route.origin.clone()).collect_vec();
        let hosts = origins.iter().filter(|origin| origin.is_tls).map(|origin| origin.host.clone());
        let Authority { pem, acceptor } = Authority::new(hosts.unique().collect())?;
        let dir = RunDir::create(launch)?;
        let is_agent = Invocation::of(&args.command).agent().is_some();
        let variables = dir.fill(launch, environment::proxy_variables(env, &origins, &proxy), &pem, is_agent)?;
        args.quota.iter().try_for_each(|name| dir.name_quota(name))?;

        let records = Arc::<Mutex<Vec<Record>>>::default();
        let kept = records.clone();
        let on_record = Box::new(move |record: Record| {
            kept.lock().push(record.clone());
            log.append(&record);
        });
        let providers = routes.into_iter().map(Arc::new).collect();
        let access = ProxyAccess { token, acceptor, providers, env: env.clone(), client: Route::usual_client(env) };
        let entrance = Entrance::Proxy(access.into());
        let meter = Meter::start(meter::Config { listener, entrance, quota, budget: args.budget, on_record })?;
        let handle = MeterHandle { meter, variables, command: with_arguments(&args.command, arguments) };
        Ok(Self { handle, launch, dir, budget: args.budget, records, search: AgentSearch::new(origins) })
    }

    pub fn id(&self) -> Option<String> {
        self.dir.meter_id()
    }

    /// Must be called once the command has started.
    pub fn follow(&self, command: &Invocation) {
        meter::raise_descriptor_limit();
        self.search.start(command);
    }

    /// Stops the meter. `succeeded` says whether the command exited with 0.
    pub fn finish(self, succeeded: bool) -> Metered {
        let Self { handle: MeterHandle { meter, .. }, launch, dir, budget, records, search } = self;
        meter.stop();
        let _ = with_timeout(move || launch.actor.act(|| dir.remove()));
        let mut records = std::mem::take(&mut *records.lock());
        records.sort_by_key(|record| record.ended);
        if let Some(last) = records.last_mut() {
            last.run_succeeded = Some(succeeded);
        }
        let tally = meter.tally();
        Metered {
            usage: tally.usage(),
            conditions: WireConditions::of(&records, budget, &tally),
            findings: search.findings(&tally, records.is_empty()),
            log: records.iter().flat_map(Record::line).collect(),
        }
    }
}

impl WireConditions {
    fn of(records: &[Record], budget: Option<NonZeroU64>, tally: &Tally) -> Self {
        let answered = records.iter().filter(|record| record.status.is_some());
        let models: BTreeSet<_> = answered.clone().filter_map(|record| record.model.clone()).collect();
        let models: BTreeSet<_> = models.into_iter().take(MAX_MODELS).collect();
        let cap = |model: &String| {
            let requests = answered.clone().filter(|record| record.model.as_ref() == Some(model));
            Some((model.clone(), requests.filter_map(|record| record.cap).max()?))
        };
        Self {
            output_caps: models.iter().filter_map(cap).collect(),
            hosts: answered.map(|record| record.host.clone()).collect(),
            models,
            budget,
            websocket_refused: tally.refused_websocket,
        }
    }
}

/// Puts `new` in place of the arguments of the program behind the command's wrappers, unless those are in a script.
fn with_arguments(command: &[OsString], new: Option<Vec<String>>) -> Vec<OsString> {
    let old = Invocation::of(command).arguments.into_iter().map(OsString::from).collect_vec();
    match (command.strip_suffix(&old[..]), new) {
        (Some(start), Some(new)) if !old.is_empty() => {
            start.iter().cloned().chain(new.into_iter().map_into()).collect()
        }
        _ => command.to_vec(),
    }
}
