//! One cause is one entry of the text report, however many subjects and steps of a rehearsal it breaks.

use std::{collections::HashMap, sync::LazyLock};

use itertools::Itertools;
use regex::Regex;

use super::groups::without_figures;
use crate::{
    catalogue::Grade,
    check::{Finding, Status},
    profile::AgentName,
    text,
};

pub struct Entry<'a> {
    /// The findings of one check that have the same cause. There is at least one, and the first stands for all.
    pub findings: Vec<&'a Finding>,
    /// The steps of a rehearsal that they broke.
    pub steps: Vec<&'a Finding>,
}

/// Which findings share an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    /// Those that differ only in their subjects' names and particulars.
    ByCause,
    /// Those that say the very same, so that nothing is left out.
    ByText,
}

/// Returns the entries, in the order of their first findings.
pub fn of<'a>(findings: &[&'a Finding], grouping: Grouping) -> Vec<Entry<'a>> {
    let (steps, causes): (Vec<_>, Vec<_>) = findings.iter().copied().partition(|it| is_explained(it, findings));
    let mut entries = alike(causes, grouping);
    for step in steps {
        let entry = entries.iter_mut().find(|entry| is_explained(step, &entry.findings));
        match entry {
            Some(entry) => entry.steps.push(step),
            None => entries.push(Entry { findings: vec![step], steps: Vec::new() }),
        }
    }
    entries
}

/// Whether it is a step of a rehearsal whose cause is among `findings`, and at least as grave. A step that `apply`
/// can cure by itself stands alone.
pub fn is_explained(step: &Finding, findings: &[&Finding]) -> bool {
    let has_own_fix = step.fix.as_ref().is_some_and(|fix| fix.grade != Grade::Advice);
    step.cause.is_some()
        && !has_own_fix
        && findings.iter().any(|cause| cause.status <= step.status && cause.explains(step))
}

/// Groups the findings that have the same cause.
fn alike(findings: Vec<&Finding>, grouping: Grouping) -> Vec<Entry<'_>> {
    let mut entries = Vec::<Entry>::new();
    let mut places = HashMap::new();
    for finding in findings {
        let fix = finding.fix.as_ref();
        let summary = fix.map_or("", |fix| &fix.summary);
        let words = match grouping {
            Grouping::ByCause if finding.status < Status::Skip => {
                // `plan` shows every change, but advice is given only here.
                let advice = if fix.is_some_and(|fix| fix.grade == Grade::Advice) { summary } else { "" };
                [without_particulars(&finding.message), advice.into()].map(|it| without_names(&it, &finding.subject))
            }
            _ => [finding.message.clone(), summary.into()],
        };
        let cause = (finding.status as u8, finding.id, fix.map(|fix| (fix.grade as u8, fix.due)), words);
        let place = *places.entry(cause).or_insert(entries.len());
        match entries.get_mut(place) {
            Some(entry) => entry.findings.push(finding),
            None => entries.push(Entry { findings: vec![finding], steps: Vec::new() }),
        }
    }
    entries
}

/// Drops the times and sizes, and what the first line has in parentheses. Later lines may quote another program.
fn without_particulars(message: &str) -> String {
    let (first, rest) = message.split_once('\n').unwrap_or((message, ""));
    without_figures(&format!("{}\n{rest}", without_asides(first)))
}

pub fn without_asides(line: &str) -> String {
    static ASIDE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" \([^()]*\)").expect("it is constant"));
    ASIDE.replace_all(line, "").into()
}

/// Drops the names of the subject: of its agent and its server, if it has them.
fn without_names(text: &str, subject: &str) -> String {
    let (agent, server) = subject.split_once('/').unwrap_or((subject, ""));
    let names = match agent_named(agent) {
        Some(name) => vec![name.spec().product, agent, server],
        None => vec![subject],
    };
    names.into_iter().filter(|name| !name.is_empty()).fold(text.into(), |text, name| without_word(&text, name))
}

fn without_word(text: &str, word: &str) -> String {
    let mut kept = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric) {
            kept += &text[copied..start];
            copied = end;
        }
    }
    kept + &text[copied..]
}

fn agent_named(word: &str) -> Option<AgentName> {
    AgentName::ALL.into_iter().find(|name| name.as_str() == word)
}

impl Entry<'_> {
    /// Lists the subjects. Servers that several agents have are named once, as in "git and time, in AGENT and AGENT".
    pub fn subjects(&self) -> String {
        let subjects = self.findings.iter().map(|finding| finding.subject.as_str()).unique().collect_vec();
        let servers = subjects.iter().map(|it| it.split_once('/').filter(|(agent, _)| agent_named(agent).is_some()));
        let servers = match servers.collect::<Option<Vec<_>>>() {
            Some(servers) if servers.len() > 2 => servers,
            _ => return text::list(subjects),
        };
        let mut shared = Vec::<(String, Vec<&str>)>::new();
        for (agent, names) in servers.into_iter().into_group_map().into_iter().sorted() {
            let names = text::list(names);
            match shared.iter_mut().find(|(known, _)| *known == names) {
                Some((_, agents)) => agents.push(agent),
                None => shared.push((names, vec![agent])),
            }
        }
        shared.iter().map(|(names, agents)| format!("{names}, in {}", text::list(agents))).join("; ")
    }
}
