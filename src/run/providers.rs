//! What the worker finds for a metered run: the providers that it may call, and how its agents get to the meter.

use itertools::Itertools;

use super::invocation::Invocation;
use crate::{
    agent::{self, Agent, Launch},
    check::{CheckId, Context, Finding},
    fleet::EnvChange,
    host::{Env, http::HttpClient},
    meter::{Origin, Route, environment},
    profile::AgentName,
};

/// Returns a route to each provider that the profile, an agent or a variable names, and to the agents' usual ones. It
/// must be called as the run's user.
pub fn routes(cx: &Context) -> Vec<Route> {
    let mut routes: Vec<Route> = Vec::new();
    let mut add = |origins: Vec<Origin>, client: &HttpClient, env: &Env| {
        for route in origins.into_iter().map(|origin| Route::new(origin, client, env)) {
            match routes.iter_mut().find(|known| known.origin == route.origin) {
                Some(known) => known.merge(route),
                None => routes.push(route),
            }
        }
    };
    // The first to name a provider chooses the proxy for it.
    for agent in cx.installed_agents().sorted_by_key(|agent| Some(agent.name()) != cx.options.command) {
        add(origins_of(agent), &agent.account().client, agent.env());
    }
    let declared = cx.profile.provider.values().filter_map(|provider| Origin::parse(provider.url.as_ref()?));
    let envs = cx.servers().map(|(_, server)| &server.env).chain([&cx.launch.env]);
    let usual = AgentName::ALL.into_iter().flat_map(usual_origins);
    let others = declared.chain(envs.flat_map(named_in)).chain(usual).collect();
    add(others, &Route::usual_client(&cx.launch.env), &cx.launch.env);
    routes
}

/// Returns the provider that an agent is set to call, and then those that it calls by default.
fn origins_of(agent: &dyn Agent) -> Vec<Origin> {
    let configured = agent.account().endpoint.and_then(|endpoint| Origin::parse(&endpoint.base.value));
    configured.into_iter().chain(usual_origins(agent.name())).collect()
}

fn usual_origins(agent: AgentName) -> impl Iterator<Item = Origin> {
    agent.spec().wire.hosts.iter().filter_map(|host| Origin::parse(&format!("https://{host}")))
}

/// Returns the providers in the variables from which the APIs' own libraries take a base URL.
fn named_in(env: &Env) -> impl Iterator<Item = Origin> {
    let variables = AgentName::ALL.into_iter().flat_map(|agent| agent.spec().driver.endpoint_variables);
    variables.filter_map(|(name, _)| Origin::parse(env.non_empty(name)?))
}

/// Returns the arguments with which the command, if it is an agent, passes the meter's variables on to its MCP servers.
/// They then reach what a server starts by its path, and the server's own requests.
pub fn arguments(cx: &Context, invocation: &Invocation) -> Option<Vec<String>> {
    let agent = invocation.agent()?;
    let pass_on = agent.spec().wire.pass_to_servers?;
    Some(pass_on(cx.agent(agent), &environment::variable_names(), &invocation.arguments))
}

/// Finds the agents whose own settings, or whose wrappers, would take them round the meter. Each is loaded again with
/// the variables that the meter will set. It must be called as the run's user.
pub fn bypasses(cx: &Context, invocation: &Invocation, routes: &[Route]) -> Vec<Finding> {
    let meter = environment::proxy_url("", 1);
    let origins = routes.iter().map(|route| route.origin.clone()).collect_vec();
    let mut env = cx.launch.env.clone();
    env.extend(environment::proxy_variables(&env, &origins, &meter));
    // The agent's shim gives back a variable that is only unset.
    for change in invocation.env().filter(|change| matches!(change, EnvChange::Set(..))) {
        change.apply_to(&mut env);
    }
    let launch = Box::leak(Box::new(Launch { env, ..cx.launch.clone() }));
    let bypass = |name: AgentName| {
        let flags = name.flags(cx.profile.run.flags.get(&name).map(Vec::as_slice).unwrap_or_default());
        let agent = agent::load(cx.install(name), launch, flags);
        let provider = origins_of(&*agent).into_iter().next()?;
        let cause = match agent.account().client.proxies.choose(&provider.url(), agent.env()) {
            Some(proxy) if proxy.url == meter => return None,
            Some(proxy) => format!("set {} to another proxy", proxy.variable),
            None => "exempt that host from any proxy".into(),
        };
        let message =
            format!("Its requests to {provider} would go round the meter: its settings or its command {cause}.");
        let finding = Finding::fail_if(invocation.agent() == Some(name), message);
        let advice = "set the proxy's variables under [env] or outside `preflight run`, and the meter will follow them";
        Some(finding.advice(advice).of(CheckId::METER, name).masked())
    };
    cx.agents().filter_map(|agent| bypass(agent.name())).collect()
}
