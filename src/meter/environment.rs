//! Leads a run to its meter, through variables and a private directory. No file of the user's is edited.
//!
//! Agents withhold these variables from their MCP servers, and all of them pass on PATH. So a shim for each agent is
//! first on PATH, and gives back what is missing.

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use itertools::Itertools;

use super::{Origin, connection::PROXY_USER};
use crate::{
    Result,
    agent::{self, Launch},
    error::ErrorContext,
    host::{
        Env, fs,
        http::{ExemptionSyntax, ProxyRules, SYSTEM_BUNDLES, built_in_pem},
    },
    profile::AgentName,
    text::shell_word,
};

/// The directory, in the state directory, that holds one for each metered run.
const RUNS: &str = "meter";
const SHIMS: &str = "bin";
/// The file that names the quota by which the run is paced.
const QUOTA: &str = "quota";
const LOCK: &str = "lock";

/// The hosts that mean something else to a proxy: the client's own loopback may be a sandbox's, and a cloud's
/// metadata service answers to the machine itself.
const LOCAL_HOSTS: [&str; 5] = ["localhost", "127.0.0.1", "::1", "169.254.169.254", "metadata.google.internal"];

type Variables = BTreeMap<String, String>;

pub fn proxy_url(token: &str, port: u16) -> String {
    format!("http://{PROXY_USER}:{token}@127.0.0.1:{port}")
}

/// Returns the variables that send a run with the environment `env` through `proxy`, for these providers at least.
pub fn proxy_variables(env: &Env, providers: &[Origin], proxy: &str) -> Variables {
    let mut variables = Variables::new();
    let mut set = |name: &str, value: &str| {
        variables.extend([name.to_lowercase(), name.to_uppercase()].map(|name| (name, value.to_owned())));
    };
    set("https_proxy", proxy);
    if providers.iter().any(|provider| !provider.is_tls) {
        set("http_proxy", proxy);
    }
    let listed = ProxyRules::USUAL.exemptions.into_iter().filter_map(|name| env.get(name));
    let listed = listed.flat_map(|list| list.split([',', ' '])).filter(|entry| !entry.is_empty());
    let urls = providers.iter().map(Origin::url).collect_vec();
    let spares_providers = |entry: &&str| !urls.iter().any(|url| ExemptionSyntax::Liberal.covers(entry, url));
    set("no_proxy", &listed.chain(LOCAL_HOSTS).filter(spares_providers).unique().join(","));
    variables
}

/// Returns the name of every variable that may lead a program to the meter, but for PATH.
pub fn variable_names() -> Vec<&'static str> {
    let proxies = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"];
    proxies.into_iter().chain(["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"]).chain(bundle_variables()).collect()
}

/// Returns the variables that some programs read in place of `SSL_CERT_FILE`.
pub(super) fn bundle_variables() -> Vec<&'static str> {
    [agent::ca_variables(), vec!["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]].concat()
}

/// Whether a meter around this process already takes each request through the quota `name`.
pub fn is_paced(env: &Env, name: &str) -> bool {
    let path = env.path();
    let runs = path.iter().filter_map(|shims| shims.parent()).filter(|run| fs::dir_of(run).ends_with(RUNS));
    runs.filter_map(|run| fs::read_text(&run.join(QUOTA)).ok()?).any(|quota| quota == name)
}

/// A run's shims, and the files of authorities that it trusts. All of it must be used as the run's user.
pub struct RunDir {
    path: PathBuf,
    /// It tells the directory from one that a killed run has left.
    _lock: Option<File>,
}

impl RunDir {
    pub fn create(launch: &Launch) -> Result<Self> {
        let path = launch.env.state_dir().join(RUNS).join(format!("{:016x}", fastrand::u64(..)));
        fs::create_private_dir(&path.join(SHIMS))?;
        Ok(Self { _lock: fs::lock(&path.join(LOCK), Duration::ZERO)?, path })
    }

    /// Writes its files, and returns all the variables to start the command with.
    pub fn fill(
        &self,
        launch: &Launch,
        mut variables: Variables,
        authority: &str,
        quota: Option<&str>,
    ) -> Result<Variables> {
        variables.extend(self.trust(launch, authority)?);
        let shims = self.path.join(SHIMS);
        for agent in AgentName::ALL {
            if let Some(program) = launch.env.which(agent.as_str(), &launch.workspace) {
                fs::write_new(&shims.join(agent.as_str()), shim(&program, &variables).as_bytes(), 0o700)?;
            }
        }
        if let Some(quota) = quota {
            fs::write_new(&self.path.join(QUOTA), quota.as_bytes(), 0o600)?;
        }
        let path = std::env::join_paths([shims].into_iter().chain(launch.env.path()));
        let path = path.context(|| format!("cannot put {} on PATH", self.path.display()))?;
        variables.insert("PATH".into(), path.to_string_lossy().into());
        Ok(variables)
    }

    /// Returns the variables with which programs trust `authority` beside all that they did before.
    fn trust(&self, launch: &Launch, authority: &str) -> Result<Variables> {
        let system = || SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|bundle| fs::is_visible(bundle));
        let usual = launch.named_path("SSL_CERT_FILE").or_else(system);
        let usual = usual.and_then(|bundle| fs::read(&bundle).ok()?).unwrap_or_else(|| built_in_pem().into());
        let named = |name| fs::read(&launch.named_path(name)?).ok()?;
        let mut variables = Variables::new();
        let mut write = |names: &[&str], others: &[u8]| {
            let path = self.path.join(format!("{}.pem", names[0].to_lowercase()));
            variables.extend(names.iter().map(|&name| (name.into(), path.to_string_lossy().into())));
            fs::write_new(&path, &[authority.as_bytes(), others].concat(), 0o600)
        };
        // node's variable adds to its own authorities. The others take the place of theirs.
        write(&["NODE_EXTRA_CA_CERTS"], &named("NODE_EXTRA_CA_CERTS").unwrap_or_default())?;
        let mut sharing = vec!["SSL_CERT_FILE"];
        for name in bundle_variables() {
            match named(name) {
                Some(own) => write(&[name], &own)?,
                // Python's requests reads only this one and curl's. The others fall back on SSL_CERT_FILE.
                None if name == "REQUESTS_CA_BUNDLE" && named("CURL_CA_BUNDLE").is_none() => sharing.push(name),
                None => {}
            }
        }
        write(&sharing, &usual)?;
        Ok(variables)
    }

    /// Removes it, and any that runs have left behind when they were killed.
    pub fn remove(self) -> Result<()> {
        fs::remove_tree(&self.path)?;
        for other in fs::list(fs::dir_of(&self.path))? {
            // A new one may not have its lock yet.
            let age = fs::stat(&other).ok().and_then(|found| found.modified().ok()?.elapsed().ok());
            if age > Some(Duration::from_secs(60)) && matches!(fs::lock(&other.join(LOCK), Duration::ZERO), Ok(Some(_)))
            {
                fs::remove_tree(&other)?;
            }
        }
        Ok(())
    }
}

/// A variable that is set is left alone: it may lead to another meter, or to a proxy of the harness's own.
fn shim(program: &Path, variables: &Variables) -> String {
    let restore = |(name, value)| format!("[ -n \"${name}\" ] || export {name}={}\n", shell_word(value));
    let lines: String = variables.iter().map(restore).collect();
    format!("#!/bin/sh\n# Leads an agent to this run's meter.\n{lines}exec {} \"$@\"\n", shell_word(program))
}
