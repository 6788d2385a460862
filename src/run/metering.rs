//! A run's meter: starting it, and what the receipt gets from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    net::{Ipv4Addr, TcpListener},
    num::NonZeroU64,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use nix::unistd::getpid;
use parking_lot::Mutex;
use serde::Serialize;

use super::{args::RunArgs, invocation::Invocation, readiness::MeterPlan};
use crate::{
    Result,
    agent::Launch,
    check::{CheckId, Finding, Status},
    error::ErrorContext,
    host::{
        background::{Background, with_timeout},
        process,
    },
    meter::{
        self, Authority, Entrance, LogFile, Meter, ProxyAccess, Record, Route, Tally,
        environment::{self, RunDir},
    },
    profile::{AgentName, Profile},
    text::{self, secret},
};

/// How often the run's processes are searched for agents. None finishes a job sooner.
const SEARCH_INTERVAL: Duration = Duration::from_millis(200);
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
    /// The agents that were seen at work among the run's processes.
    agents: Arc<Mutex<BTreeSet<AgentName>>>,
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
        let MeterSetup { plan: MeterPlan { routes, arguments }, log, offline } = setup;
        let env = &launch.env;
        let quota_name = args.quota.as_deref().filter(|name| !environment::is_paced(env, name));
        let quota = quota_name.map(|name| meter::open_quota(profile, name, env, offline)).transpose()?;
        let failed = || "cannot listen on loopback, for the meter";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(failed)?;
        let token = meter::new_token()?;
        secret::remember(&token);
        let proxy = environment::proxy_url(&token, listener.local_addr().context(failed)?.port());
        let origins = routes.iter().map(|route| route.origin.clone()).collect_vec();
        let hosts = origins.iter().filter(|origin| origin.is_tls).map(|origin| origin.host.clone());
        let Authority { pem, acceptor } = Authority::new(hosts.unique().collect())?;
        let dir = RunDir::create(launch)?;
        let variables = dir.fill(launch, environment::proxy_variables(env, &origins, &proxy), &pem, quota_name)?;

        let records = Arc::<Mutex<Vec<Record>>>::default();
        let kept = records.clone();
        let on_record = Box::new(move |record: Record| {
            kept.lock().push(record.clone());
            log.append(&record);
        });
        let providers = routes.into_iter().map(Arc::new).collect();
        let access = ProxyAccess { token, acceptor, providers, env: env.clone(), client: Route::usual_client(env) };
        let entrance = Entrance::Proxy(access);
        let meter = Meter::start(meter::Config { listener, entrance, quota, budget: args.budget, on_record })?;
        let handle = MeterHandle { meter, variables, command: with_arguments(&args.command, arguments) };
        Ok(Self { handle, launch, dir, budget: args.budget, records, agents: Arc::default() })
    }

    /// Must be called once the command has started. It looks for agents among the run's processes from then on, so that
    /// one which the meter misses can be named.
    pub fn follow(&self, command: &Invocation) {
        meter::raise_descriptor_limit();
        self.agents.lock().extend(command.agent().filter(|agent| agent.flags(&command.arguments).start_a_job()));
        let agents = Arc::downgrade(&self.agents);
        let search = move || {
            loop {
                std::thread::sleep(SEARCH_INTERVAL);
                let invocations = process::invocations(getpid().as_raw());
                let Some(agents) = agents.upgrade() else { return };
                agents.lock().extend(invocations.iter().filter_map(|invocation| working_agent(&invocation.args)));
            }
        };
        let _ = Background::spawn(search);
    }

    /// Stops the meter. `succeeded` says whether the command exited with 0.
    pub fn finish(self, succeeded: bool) -> Metered {
        let Self { handle: MeterHandle { meter, .. }, launch, dir, budget, records, agents } = self;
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
            findings: findings(&tally, &agents.lock(), records.is_empty()),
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

/// Returns the agent that a command line runs, by itself or as node's script, if it is given work for a model.
fn working_agent(words: &[String]) -> Option<AgentName> {
    let stem = |word: &String| Path::new(word).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let words = match words.split_first()? {
        (runtime, rest) if stem(runtime) == "node" => &rest[rest.iter().position(|word| !word.starts_with('-'))?..],
        _ => words,
    };
    let program = PathBuf::from(&words[0]);
    let is_program = |agent: &AgentName| {
        let name = agent.as_str();
        // Any project may have a script of that name.
        program.ends_with(name) || stem(&words[0]) == name && words[0].contains(agent.spec().npm_package)
    };
    AgentName::ALL.into_iter().find(is_program).filter(|agent| agent.flags(&words[1..]).start_a_job())
}

/// Says what the meter has missed or could not do.
fn findings(tally: &Tally, agents: &BTreeSet<AgentName>, saw_nothing: bool) -> Vec<Finding> {
    let listed = |hosts: &BTreeSet<String>| text::some_of(&hosts.iter().collect_vec(), 8);
    let others = match &tally.other_hosts.0 {
        hosts if hosts.is_empty() => String::new(),
        hosts => format!("Traffic to {} was passed on unread.", listed(hosts)),
    };
    let advice = "declare its provider under [provider.NAME], or see `preflight explain meter`";
    let mut findings = Vec::new();
    for agent in agents.difference(&tally.agents) {
        let message =
            format!("{agent} ran, and none of its requests passed through the meter. Its usage is not known.");
        findings.push(Finding::unknown(message).append(&others).advice(advice).of(CheckId::METER, agent));
    }
    if saw_nothing && findings.is_empty() {
        let message = "No request for a model passed through the meter. If the run made any, its usage is not known.";
        findings.push(Finding::warn(message).append(&others).advice(advice).of(CheckId::METER, "requests"));
    }
    if !tally.distrusted.0.is_empty() {
        let message = format!("A program of the run refused the meter as {}.", listed(&tally.distrusted.0));
        let advice = "let it speak HTTP/1.1, and take its authorities from $SSL_CERT_FILE or $NODE_EXTRA_CA_CERTS";
        findings.push(Finding::warn(message).advice(advice).of(CheckId::METER, "certificate"));
    }
    if let Some(error) = &tally.not_admitted {
        let finding = Finding::of_error(Status::Fail, error.clone().at("a request got no turn, and was refused"));
        findings.push(finding.of(CheckId::METER, "quota"));
    }
    findings.into_iter().map(Finding::masked).collect()
}
