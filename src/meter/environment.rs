//! Leads a run to its meter, through variables and a directory of its own. No file of the user's is edited.
//!
//! Agents withhold these variables from their MCP servers, and all of them pass on PATH. So a shim for each agent is
//! first on PATH, and gives back what is missing.

use std::{
    collections::BTreeMap,
    fs::{File, Metadata},
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use itertools::Itertools;
use nix::unistd::geteuid;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::Origin;
use crate::{
    Result,
    agent::{self, Launch},
    error::ErrorContext,
    host::{
        Env, fs,
        http::{ExemptionSyntax, ProxyRules, SYSTEM_BUNDLES, built_in_pem, to_pem},
        metered::{DIR_PREFIX, PROXY_USER, is_meter_dir, meter_id},
    },
    profile::AgentName,
    text::shell_word,
};

/// The file that names the quota by which the run is paced.
const QUOTA: &str = "quota";
const LOCK: &str = "lock";
/// Python's requests and pip take this one over the authorities that their own callers choose.
const OVERBEARING: &str = "REQUESTS_CA_BUNDLE";

/// The hosts that mean something else to a proxy: the client's own loopback may be a sandbox's, and a cloud's
/// metadata service answers to the machine itself.
const LOCAL_HOSTS: [&str; 5] = ["localhost", "127.0.0.1", "::1", "169.254.169.254", "metadata.google.internal"];

/// A list that blocks advertisements may give loopback thousands of names.
const MAX_LOCAL_NAMES: usize = 100;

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
    let domains = providers.iter().filter_map(|provider| provider.host.strip_prefix('*')).collect_vec();
    let spares_providers = |entry: &&str| {
        !urls.iter().any(|url| ExemptionSyntax::Liberal.covers(entry, url))
            && !domains.iter().any(|domain| entry.trim_end_matches(":443").ends_with(domain))
    };
    let hosts = fs::read_text(&env.sysconf().join("hosts")).ok().flatten().unwrap_or_default();
    let exempt = listed.chain(LOCAL_HOSTS).chain(loopback_names(&hosts).take(MAX_LOCAL_NAMES));
    set("no_proxy", &exempt.filter(spares_providers).unique().join(","));
    variables
}

/// Returns the names that the text of `/etc/hosts` gives to loopback.
fn loopback_names(hosts: &str) -> impl Iterator<Item = &str> {
    hosts.lines().flat_map(|line| {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let is_loopback = words.next().and_then(|word| word.parse::<IpAddr>().ok()).is_some_and(|it| it.is_loopback());
        words.take_while(move |_| is_loopback)
    })
}

/// Returns the name of every variable that may lead a program to the meter, but for PATH.
pub fn variable_names() -> Vec<&'static str> {
    let proxies = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"];
    proxies.into_iter().chain(["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"]).chain(bundle_variables()).collect()
}

/// Returns the variables that some programs read in place of `SSL_CERT_FILE`.
pub(super) fn bundle_variables() -> Vec<&'static str> {
    [agent::ca_variables(), vec!["CURL_CA_BUNDLE", OVERBEARING]].concat()
}

/// Whether a meter around this process already takes each request through the quota `name`.
pub fn is_paced(env: &Env, name: &str) -> bool {
    let runs = env.path().into_iter().filter(|dir| is_meter_dir(dir));
    runs.filter_map(|run| fs::read_text(&run.join(QUOTA)).ok()?).any(|quota| quota == name)
}

/// A run's shims, and the files of authorities that it trusts. All of it must be used as the run's user.
///
/// It is among the temporary files, so that a child which becomes another user can still read the authorities.
pub struct RunDir {
    path: PathBuf,
    /// It tells the directory from one that a killed run has left.
    _lock: Option<File>,
}

impl RunDir {
    pub fn create(launch: &Launch) -> Result<Self> {
        let path = launch.workspace.join(launch.temp_dir()).join(format!("{DIR_PREFIX}{}", super::new_token()?));
        fs::create_open_dir(&path)?;
        Ok(Self { _lock: fs::lock(&path.join(LOCK), Duration::ZERO)?, path })
    }

    /// Writes its files, and returns all the variables to start the command with, of which `variables` are the proxy's.
    pub fn fill(
        &self,
        launch: &Launch,
        mut variables: Variables,
        authority: &str,
        is_agent: bool,
    ) -> Result<Variables> {
        variables.extend(self.trust(launch, authority)?);
        // A harness may call its model with requests. An agent does not, and the tests that it runs might then fail.
        let is_chosen = launch.env.get(OVERBEARING).is_some() || launch.env.non_empty("CURL_CA_BUNDLE").is_some();
        let for_harness = if is_chosen { None } else { variables.get("SSL_CERT_FILE").cloned() };
        for agent in AgentName::ALL {
            if let Some(program) = launch.env.which(agent.as_str(), &launch.workspace) {
                let shim = shim(&program, &variables, for_harness.as_deref());
                fs::write_new(&self.path.join(agent.as_str()), shim.as_bytes(), 0o700)?;
            }
        }
        if !is_agent {
            variables.extend(for_harness.map(|bundle| (OVERBEARING.into(), bundle)));
        }
        let path = std::env::join_paths([self.path.clone()].into_iter().chain(launch.env.path()));
        let path = path.context(|| format!("cannot put {} on PATH", self.path.display()));
        let path = path.map_err(|error| error.hint("set TMPDIR to a folder with no colon in its path"))?;
        variables.insert("PATH".into(), path.to_string_lossy().into());
        Ok(variables)
    }

    pub fn meter_id(&self) -> Option<String> {
        meter_id(&self.path)
    }

    /// Lets [`is_paced`] find the run's quota.
    pub fn name_quota(&self, name: &str) -> Result<()> {
        fs::write_new(&self.path.join(QUOTA), name.as_bytes(), 0o600)
    }

    /// Returns the variables with which programs trust `authority` beside all that they did before.
    fn trust(&self, launch: &Launch, authority: &str) -> Result<Variables> {
        let read = |path: PathBuf| fs::read(&path).ok()?;
        let named = |name| read(launch.named_path(name)?);
        let system = || SYSTEM_BUNDLES.into_iter().find_map(|bundle| read(bundle.into()));
        let usual = named("SSL_CERT_FILE").or_else(system).unwrap_or_else(|| built_in_pem().into());
        // Some libraries read a directory of authorities only while no file is named.
        let dirs = launch.env.non_empty("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
        let files = dirs.flat_map(|dir| fs::list(&dir).unwrap_or_default()).filter_map(read);
        let usual = files.unique().chain([usual]).collect_vec().join(&b'\n');

        // node's variable adds to its own authorities. The others take the place of theirs.
        let always =
            [("SSL_CERT_FILE", usual), ("NODE_EXTRA_CA_CERTS", named("NODE_EXTRA_CA_CERTS").unwrap_or_default())];
        let chosen = bundle_variables().into_iter().filter_map(|name| Some((name, named(name)?)));
        let mut variables = Variables::new();
        for (name, others) in always.into_iter().chain(chosen) {
            let path = self.path.join(format!("{}.pem", name.to_lowercase()));
            let pem = [authority.as_bytes(), &certificates_in(&others)].concat();
            fs::Staged::write_unsynced(Path::new("meter"), &path, &pem, Some(0o644))?.0.commit()?;
            variables.insert(name.into(), path.to_string_lossy().into());
        }
        Ok(variables)
    }

    /// Removes it, and any that runs have left behind when they were killed.
    pub fn remove(self) -> Result<()> {
        fs::remove_tree(&self.path)?;
        for other in fs::list(fs::dir_of(&self.path))?.into_iter().filter(|dir| is_meter_dir(dir)) {
            // A new one may not have its lock yet.
            let is_old = |found: &Metadata| {
                found.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 60))
            };
            let is_ours = fs::stat(&other).is_ok_and(|found| found.uid() == geteuid().as_raw() && is_old(&found));
            if is_ours && matches!(fs::lock_existing(&other.join(LOCK), Duration::ZERO), Ok(Some(_))) {
                fs::remove_tree(&other)?;
            }
        }
        Ok(())
    }
}

/// Returns the certificates of a PEM file, and nothing else that it holds: anybody can read the copy.
fn certificates_in(pem: &[u8]) -> Vec<u8> {
    CertificateDer::pem_slice_iter(pem).flatten().flat_map(|certificate| to_pem(&certificate).into_bytes()).collect()
}

/// A variable that is set is left alone: it may lead to another meter, or to a proxy of the harness's own.
fn shim(program: &Path, variables: &Variables, for_harness: Option<&str>) -> String {
    let restore = |(name, value)| format!("[ -n \"${name}\" ] || export {name}={}\n", shell_word(value));
    let unset = |value| format!("[ \"${OVERBEARING}\" != {} ] || unset {OVERBEARING}\n", shell_word(value));
    let lines: String = variables.iter().map(restore).chain(for_harness.map(unset)).collect();
    format!("#!/bin/sh\n# Leads an agent to this run's meter.\n{lines}exec {} \"$@\"\n", shell_word(program))
}
