//! Which profile each host gets. It is loaded here, with that host's variables, before any host is contacted.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::Value;

use super::{Host, Supplied, WorkerRequest};
use crate::{
    Result,
    host::Env,
    profile::{Resolved, Selection},
};

/// Hosts, each with the request that it is to get.
pub struct Fleet {
    /// Hosts that get the same profile share one.
    pub requests: Vec<WorkerRequest>,
    /// Each with the index of its request.
    pub hosts: Vec<(Host, usize)>,
}

impl Supplied {
    /// Reads a profile and its secrets on this machine.
    pub fn load(reference: &str, selection: &Selection) -> Result<Self> {
        let resolved = Resolved::load(reference, &selection.vars, &selection.loading)?;
        let secrets = resolved.read_secrets(&Env::current())?;
        Ok(Self { resolved, secrets })
    }
}

impl Fleet {
    /// A host gets the profile that its line names, or else the request's, or else the one last applied there.
    pub fn assign(hosts: Vec<Host>, request: &WorkerRequest) -> Result<Self> {
        let mut fleet = Self { requests: Vec::new(), hosts: Vec::new() };
        // By the profile's reference, and the host's variables if the profile's strings use any.
        let mut known = HashMap::new();
        let mut contents = HashMap::new();
        for host in hosts {
            let reference = host.profile.clone().or_else(|| request.selection.reference.clone());
            let shared = (reference.clone(), String::new());
            let own = (reference.clone(), Value::from(host.vars.clone()).to_string());
            let index = match known.get(&shared).or(known.get(&own)) {
                Some(&index) => index,
                None => {
                    let is_the_hosts_own = host.profile.is_some() || !host.vars.is_empty();
                    let mut request = request_for(&host, reference, request).map_err(|error| {
                        if is_the_hosts_own { error.at(format!("for {}", host.destination)) } else { error }
                    })?;
                    let mut is_shared = true;
                    if let Some(Supplied { resolved, .. }) = &mut request.supplied {
                        resolved.profile.share_contents(&mut contents);
                        is_shared = resolved.unfilled.is_none();
                    }
                    fleet.requests.push(request);
                    *known.entry(if is_shared { shared } else { own }).or_insert(fleet.requests.len() - 1)
                }
            };
            fleet.hosts.push((host, index));
        }
        Ok(fleet)
    }

    /// For each request, its profile's name in a report if another profile has the same one: the path that named it.
    pub(super) fn distinct_names(&self) -> Vec<Option<String>> {
        let profiles = self.requests.iter().flat_map(|request| &request.supplied).map(|supplied| &supplied.resolved);
        let origins = profiles.map(|resolved| (&resolved.name, &resolved.origin)).unique().counts_by(|(name, _)| name);
        let name = |request: &WorkerRequest| {
            let is_ambiguous = origins[&request.supplied.as_ref()?.resolved.name] > 1;
            if is_ambiguous { request.selection.reference.clone() } else { None }
        };
        self.requests.iter().map(name).collect()
    }
}

fn request_for(host: &Host, reference: Option<String>, common: &WorkerRequest) -> Result<WorkerRequest> {
    let mut request = common.clone();
    let Some(reference) = reference else {
        request.selection.typed_beside_profile = Selection::is_beside_profile();
        return Ok(request);
    };
    let mut selection = common.selection.clone();
    // A host's variables override the profile's, and `--var` overrides both.
    selection.vars = host.vars.clone().into_iter().chain(selection.vars).collect();
    let mut supplied = Supplied::load(&reference, &selection)?;
    if supplied.resolved.unfilled.is_none() && !host.vars.is_empty() {
        // Other hosts will share it, and each adds its own variables for the template files.
        supplied = Supplied::load(&reference, &common.selection)?;
    }
    supplied.resolved.sent = Some(true);
    request.supplied = Some(supplied);
    request.selection.reference = Some(reference);
    Ok(request)
}
