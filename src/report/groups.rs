//! Hosts that would read the same are shown once.

use std::{
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

use itertools::Itertools;
use regex::Regex;

use crate::{
    fleet::{HostResult, LOCAL},
    text::{self, printable},
};

/// What is said of one host, in two parts.
pub struct Body {
    pub exact: String,
    /// No two hosts have the same times and sizes, so here those do not tell hosts apart.
    pub measured: String,
}

pub struct HostGroup<'a, D> {
    hosts: Vec<&'a HostResult<D>>,
    /// The first host's text.
    pub body: String,
    figures_differ: bool,
}

/// Groups the hosts that would read the same, in the order of their first hosts.
pub fn of<'a, D>(bodies: impl Iterator<Item = (&'a HostResult<D>, Body)>) -> Vec<HostGroup<'a, D>> {
    let mut groups = Vec::new();
    let mut places = HashMap::new();
    for (host, Body { exact, measured }) in bodies {
        let body = format!("{exact}{measured}");
        let who = host.response.as_ref().ok().map(|response| {
            (&response.user, response.profile.as_ref().map(|profile| (&profile.name, profile.source_changed)))
        });
        // A longer figure may have moved the end of a line.
        let likeness = (who, exact, without_figures(&measured.split_whitespace().join(" ")));
        let place = *places.entry(likeness).or_insert(groups.len());
        if place == groups.len() {
            groups.push(HostGroup { hosts: vec![host], body, figures_differ: false });
        } else {
            groups[place].hosts.push(host);
            groups[place].figures_differ |= groups[place].body != body;
        }
    }
    groups
}

pub fn without_figures(text: &str) -> String {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u) \(?(?:[0-9][0-9.]*(?:ms|[smhd]| ?[kKMGT]?i?B))+\b| \(?[0-9.]+%").expect("it is constant")
    });
    FIGURE.replace_all(text, " #").into_owned()
}

impl<D> HostGroup<'_, D> {
    pub fn heading(&self) -> String {
        let responses = || self.hosts.iter().filter_map(|host| host.response.as_ref().ok());
        let first = responses().next();
        let names = self.hosts.iter().map(|host| match first {
            Some(response) if host.host == LOCAL => &response.machine,
            _ => &host.host,
        });
        let mut heading = text::list(names);
        if let Some(user) = first.and_then(|response| response.user.as_ref()) {
            heading = format!("{heading} as {user}");
        }
        if let Some(profile) = first.and_then(|response| response.profile.as_ref()) {
            // Each host's variables are part of its hash.
            let hashes: BTreeSet<_> =
                responses().flat_map(|response| &response.profile).map(|each| &each.hash).collect();
            let hash =
                if hashes.len() == 1 { format!("{:.8}", profile.hash) } else { text::count(hashes.len(), "variant") };
            let stale = if profile.source_changed { ", as last applied; its source has changed since" } else { "" };
            heading = format!("profile {} ({hash}) on {heading}{stale}", profile.name);
        }
        if self.figures_differ {
            heading = format!("{heading}, with the times and sizes of {}", self.hosts[0].host);
        }
        printable(&heading)
    }
}

#[cfg(test)]
mod tests {
    use super::without_figures;

    #[test]
    fn times_and_sizes_are_figures_and_versions_are_not() {
        assert_eq!(without_figures("takes 38ms (2.5s), 1h30m; 1.5 GiB or 7% free."), "takes # #), #; # or # free.");
        let kept = "agent 0.177 exited with status 3 in /srv/10s, as 4 services did";
        assert_eq!(without_figures(kept), kept);
    }
}
