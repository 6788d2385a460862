//! Who calls a provider: an agent, or the harness for which the profile declares one.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    agent::{Account, Agent, Credential, Endpoint, Key, Layer, Origin, Sourced, key_header},
    api::Api,
    change::Fix,
    check::{Cache, Context, Probe, auth, settings},
    host::{
        Env,
        http::{HttpClient, Verification},
    },
    profile::{AgentName, Provider},
};

#[derive(Clone, Copy)]
pub struct Caller {
    /// The subject of its findings.
    pub subject: &'static str,
    /// `None` for a harness.
    pub agent: Option<AgentName>,
    pub account: &'static Account,
    pub env: &'static Env,
}

impl Caller {
    pub fn all(cx: &'static Context) -> impl Iterator<Item = Self> {
        cx.agents().map(|agent| Self::of_agent(cx, agent)).chain(Self::declared(cx))
    }

    pub fn of_agent(cx: &Context, agent: &'static dyn Agent) -> Self {
        let name = agent.name();
        Self { subject: name.as_str(), agent: Some(name), account: auth::account(cx, agent), env: agent.env() }
    }

    /// Returns one for each `[provider.NAME]`.
    pub fn declared(cx: &'static Context) -> impl Iterator<Item = Self> {
        static ACCOUNTS: Cache<(String, Account), &'static str> = Cache::new();
        cx.profile.provider.iter().map(move |(name, provider)| {
            let (subject, account) = cx.cached(&ACCOUNTS, name, || {
                let is_taken = AgentName::ALL.iter().any(|agent| agent.as_str() == name);
                let subject = if is_taken { format!("provider.{name}") } else { name.clone() };
                (subject, cx.as_user(|| declared_account(cx, name, provider)))
            });
            Self { subject, agent: None, account, env: &cx.launch.env }
        })
    }

    /// Its name in a sentence.
    pub fn name(&self) -> &'static str {
        self.agent.map_or("the harness", AgentName::as_str)
    }

    pub fn key(&self) -> Option<&'static Key> {
        if let Credential::Key(key) = &self.account.credential { Some(key) } else { None }
    }

    /// Makes a probe wait for a sound reading of the agent's configuration.
    pub fn configured(&self, probe: Probe) -> Probe {
        match self.agent {
            Some(agent) => probe.of_agent(agent),
            None => probe,
        }
    }

    /// Returns its endpoint, or the reason why that must not be contacted.
    pub fn contactable(&self, cx: &Context) -> Result<&'static Endpoint, &'static str> {
        let endpoint = self.account.endpoint.as_ref().ok_or("Its provider's address is not known.")?;
        let may_guess = cx.profile.setting(&settings::provider_reachable::DEFAULT_ADDRESS) == Ok(true);
        let key = self.key().map(|key| &key.secret.origin);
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
}

fn declared_account(cx: &Context, name: &str, provider: &Provider) -> Account {
    let (Some(url), Some(api)) = (&provider.url, provider.api) else { unreachable!("the profile was validated") };
    let table = format!("[provider.{name}]");
    let credential = match &provider.key {
        Some(variable) => match cx.launch.secrets.get(variable) {
            Some(secret) => {
                let secret = Sourced { value: secret.clone(), origin: Origin::Variable(variable.clone()) };
                Credential::Key(Key { secret, header: key_header(api), trimmed: false })
            }
            None => Credential::Missing {
                reason: format!("{table} names the secret {variable}, which has no value here"),
                asked_for: true,
                fix: Fix::advice("put the key where [secrets] says to read it"),
            },
        },
        None => Credential::External("sends no key"),
    };
    let origin = Arc::new(Layer::given(table, Value::Null)).origin(&["url"]);
    let mut endpoint = Endpoint::new(Sourced { value: url.clone(), origin }, api);
    endpoint.is_keyless = provider.key.is_none();
    // Some client libraries take the version as part of the base, and others add it.
    let last = url.split('?').next().unwrap_or_default().trim_end_matches('/').rsplit('/').next();
    if matches!((api, last), (_, Some("v1")) | (Api::Gemini, Some("v1beta" | "v1alpha"))) {
        endpoint.version.clear();
    }
    // The harness's runtime is not known, so it is given every authority that some runtime would read.
    let mut client = HttpClient::usual(&cx.launch.env, &["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]);
    client.tls.has_built_in = true;
    client.tls.verification = Verification::OpenSsl;
    Account { endpoint: Some(endpoint), credential, displaced: None, client }
}
