//! The usage of runs that name their session only as they start. When such runs overlap, the stream does not say whose
//! total or failure a line is. The sessions' transcripts do.

use std::collections::{BTreeMap, BTreeSet};

use super::history::SessionHistory;
use crate::trace::Tokens;

#[derive(Default)]
pub struct Runs {
    groups: Vec<RunGroup>,
    /// How many runs have named their session and not yet ended.
    running: usize,
    open_turns: usize,
}

/// One run, or several that overlap.
#[derive(Default)]
struct RunGroup {
    /// Empty if a filter has dropped the lines that name them.
    sessions: BTreeSet<String>,
    /// Each is a session's running total, which includes its earlier runs.
    totals: Vec<Tokens>,
    has_failure: bool,
}

impl Runs {
    pub fn start(&mut self, session: &str) {
        self.group().sessions.insert(session.into());
        self.running += 1;
    }

    pub fn start_turn(&mut self) {
        self.open_turns += 1;
    }

    /// Ends a run's only turn. One that failed has no `total`.
    pub fn end(&mut self, total: Option<Tokens>) {
        let group = self.group();
        group.totals.extend(total);
        group.has_failure |= total.is_none();
        self.running = self.running.saturating_sub(1);
        self.open_turns = self.open_turns.saturating_sub(1);
    }

    pub fn has_total(&self) -> bool {
        self.groups.iter().any(|group| !group.totals.is_empty())
    }

    /// Returns the group that the next event belongs to.
    fn group(&mut self) -> &mut RunGroup {
        if self.running == 0 {
            self.groups.push(RunGroup::default());
        }
        self.groups.last_mut().expect("a run that has started is in a group")
    }

    /// Returns the usage that is known, by the name of its source, and whether that is all of it.
    pub fn parts(&self, history: impl Fn(&str) -> Option<SessionHistory>) -> (Vec<(String, Tokens)>, bool) {
        let sessions: BTreeSet<_> = self.groups.iter().flat_map(|group| &group.sessions).collect();
        let histories: BTreeMap<_, _> = sessions.into_iter().filter_map(|id| Some((id, history(id)?))).collect();
        let mut parts: Vec<_> = histories.iter().map(|(id, history)| (id.to_string(), history.used())).collect();
        let mut is_complete = self.running == 0 && self.open_turns == 0;
        let mut last_printed = BTreeMap::new();
        for RunGroup { sessions, totals, has_failure } in &self.groups {
            let recorded: Vec<_> = sessions.iter().filter_map(|id| histories.get(id)).collect();
            let all_recorded = !sessions.is_empty() && recorded.len() == sessions.len();
            is_complete &= all_recorded || !has_failure;
            if all_recorded && recorded.iter().all(|history| history.used().total() > 0) {
                continue;
            }
            // Each transcript accounts for one of the printed totals. The others are charged as they were printed.
            let mut totals = totals.clone();
            for history in recorded {
                if let Some(index) = totals.iter().position(|total| history.totals.contains(total)) {
                    totals.remove(index);
                }
            }
            for total in totals {
                let earlier = match sessions.first() {
                    Some(id) if sessions.len() == 1 => last_printed.insert(id, total),
                    _ => None,
                };
                parts.push((format!("total {}", total.total()), total.since(earlier.unwrap_or_default())));
            }
        }
        (parts, is_complete)
    }
}
