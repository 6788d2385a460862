//! One request to an agent's provider, by the agent's own route, for all the checks of the network.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use crate::{
    Result,
    agent::{Agent, Credential, Endpoint, Origin, ca_variables},
    api::Api,
    check::{Cache, Context, Finding, Probe, auth, settings},
    host::http::{HttpError, HttpRequest, HttpResponse},
    profile::AgentName,
    text,
};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The variables that name certificate authorities. Each runtime reads some of these, and none reads them all.
pub fn all_ca_variables() -> Vec<&'static str> {
    let of_other_tools = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "SSL_CERT_DIR"];
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].into_iter().chain(ca_variables()).chain(of_other_tools).collect()
}

/// The request to one agent's provider, and what came of it.
pub struct Exchange {
    pub endpoint: &'static Endpoint,
    pub with_key: bool,
    pub answer: Result<ProviderResponse, HttpError>,
}

pub struct ProviderResponse {
    pub status: u16,
    /// It answers an empty turn, and not the request for the list of models.
    pub to_empty_turn: bool,
    /// The error message in its body, safe to show.
    pub error_text: String,
    pub retry_after: Option<Duration>,
    /// Its clock, and ours.
    pub clocks: Option<(Timestamp, Timestamp)>,
}

impl ProviderResponse {
    /// Google and xAI answer a bad key with 400, and say "API key not valid" or "Incorrect API key".
    pub fn refuses_key(&self) -> bool {
        let error_text = self.error_text.to_lowercase().replace([' ', '_', '-'], "");
        matches!(self.status, 401 | 403) || self.status == 400 && error_text.contains("apikey")
    }

    /// Whether it is what a working provider says to a good key.
    pub fn is_as_expected(&self) -> bool {
        match self.status {
            200..300 => true,
            400 | 422 => self.to_empty_turn && !self.refuses_key(),
            _ => false,
        }
    }
}

type Judge = fn(&Context, &dyn Agent, &Exchange) -> Finding;

/// A probe for each agent whose provider may be contacted.
pub fn probes(cx: &'static Context, judge: Judge) -> Vec<Probe> {
    cx.agents().filter_map(|agent| probe(cx, agent, judge).ok()).collect()
}

/// Returns the probe of an agent's provider, or the reason why that must not be contacted.
pub fn probe(cx: &'static Context, agent: &'static dyn Agent, judge: Judge) -> Result<Probe, &'static str> {
    static EXCHANGES: Cache<Exchange, AgentName> = Cache::new();
    let endpoint = endpoint(cx, agent)?;
    let observe = move || Ok(judge(cx, agent, cx.cached(&EXCHANGES, agent.name(), || send(cx, agent, endpoint))));
    Ok(Probe::new(agent.name(), observe).of_agent(agent.name()))
}

fn endpoint(cx: &Context, agent: &dyn Agent) -> Result<&'static Endpoint, &'static str> {
    let account = auth::account(cx, agent);
    let endpoint = account.endpoint.as_ref().ok_or("Its provider's address is not known.")?;
    let may_guess = cx.profile.setting(&settings::provider_reachable::DEFAULT_ADDRESS) == Ok(true);
    let key = if let Credential::Key(key) = &account.credential { Some(&key.secret.origin) } else { None };
    match &endpoint.base.origin {
        _ if cx.options.offline => Err("--offline was given."),
        Origin::Default(_) if !may_guess => Err("No configuration names its provider's address."),
        // Otherwise a repository could have the user's key sent wherever it liked.
        origin if ![origin].into_iter().chain(key).all(|origin| origin.is_trusted(cx.launch)) => {
            Err("This folder's own settings choose the provider, and run.workspace does not name the folder.")
        }
        _ => Ok(endpoint),
    }
}

/// Builds a request that has no key, goes by the agent's proxy, and trusts only the authorities that its runtime does.
pub fn request(agent: &dyn Agent, endpoint: &Endpoint, path: &str) -> Result<HttpRequest, HttpError> {
    let all = all_ca_variables();
    let is_unread = |name: &str| all.contains(&name) && !endpoint.authority_variables.contains(&name);
    let env = agent.env().filtered(|name| !is_unread(name));
    let mut request =
        HttpRequest::new(&format!("{}{path}", endpoint.base.value.trim_end_matches('/')), &env, &ca_variables())?
            .timeout(TIMEOUT);
    if !endpoint.uses_system_authorities
        && endpoint.authority_variables.iter().all(|name| env.non_empty(name).is_none())
    {
        request.route.authorities.clear();
    }
    Ok(request)
}

fn send(cx: &Context, agent: &dyn Agent, endpoint: &'static Endpoint) -> Exchange {
    let key = if let Credential::Key(key) = &auth::account(cx, agent).credential { Some(key) } else { None };
    let ask = |method, path, body: Option<&[u8]>| {
        let mut request = request(agent, endpoint, path)?.header("content-type", "application/json");
        if endpoint.api == Api::Messages {
            request = request.header("anthropic-version", "2023-06-01");
        }
        if let Some(key) = key {
            request = request.header(key.header, &key.header_value());
        }
        for (name, value) in &endpoint.headers {
            request = request.header(name, value);
        }
        request.send(method, body).map(|response| read(response, body.is_some()))
    };
    let (models, turn) = endpoint.api.paths();
    let answer = match (ask("GET", models, None), turn) {
        // Many gateways list no models. A turn with no model and no messages is refused, at no cost.
        (Ok(ProviderResponse { status: 404 | 405 | 501, .. }), Some(turn)) => ask("POST", turn, Some(&b"{}"[..])),
        (answer, _) => answer,
    };
    Exchange { endpoint, with_key: key.is_some(), answer }
}

fn read(mut response: HttpResponse, to_empty_turn: bool) -> ProviderResponse {
    let theirs = response.header("date").and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
    let clocks = theirs.map(|theirs| (theirs, Timestamp::now()));
    let retry_after =
        response.header("retry-after").and_then(|seconds| seconds.trim().parse().ok()).map(Duration::from_secs);
    let body = if response.is_success() { Vec::new() } else { response.bytes(16 << 10).unwrap_or_default() };
    let message = serde_json::from_slice::<serde_json::Value>(&body)
        .ok()
        .and_then(|body| Some(body["error"]["message"].as_str().or(body["error"].as_str())?.to_owned()));
    let error_text = message.map(|message| text::excerpt(message.as_bytes(), 2)).unwrap_or_default();
    ProviderResponse { status: response.status, to_empty_turn, error_text, retry_after, clocks }
}
