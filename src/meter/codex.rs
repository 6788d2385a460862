//! What the runs of codex on one stream have used. Only a run's first event names its thread, so when runs overlap,
//! the stream does not say whose total or failure a line is. The threads' records do.

use std::collections::{BTreeMap, BTreeSet};

use super::{History, Part};

#[derive(Default)]
pub struct Runs {
    groups: Vec<Group>,
    /// How many runs have named their thread and not yet ended.
    running: usize,
    open_turns: usize,
}

/// One run, or several that overlap.
#[derive(Default)]
struct Group {
    /// Empty if a filter has dropped the lines that name them.
    threads: BTreeSet<String>,
    /// Each is a thread's running total, which includes its earlier runs.
    totals: Vec<u64>,
    has_failure: bool,
}

impl Runs {
    pub fn start_thread(&mut self, id: String) {
        self.group().threads.insert(id);
        self.running += 1;
    }

    pub fn start_turn(&mut self) {
        self.open_turns += 1;
    }

    /// Ends a run's only turn. One that failed has no `total`.
    pub fn end_turn(&mut self, total: Option<u64>) {
        let group = self.group();
        group.totals.extend(total);
        group.has_failure |= total.is_none();
        self.running = self.running.saturating_sub(1);
        self.open_turns = self.open_turns.saturating_sub(1);
    }

    /// Returns the group that the next event belongs to.
    fn group(&mut self) -> &mut Group {
        if self.running == 0 {
            self.groups.push(Group::default());
        }
        self.groups.last_mut().expect("a run that has started is in a group")
    }

    /// Returns the usage that is known, and whether that is all of it.
    pub fn finish(self, history: &History, count_cached: bool) -> (Vec<Part>, bool) {
        let threads: BTreeSet<_> = self.groups.iter().flat_map(|group| &group.threads).collect();
        let records: BTreeMap<_, _> =
            threads.into_iter().filter_map(|id| Some((id, history.codex_record(id, count_cached)?))).collect();
        let mut parts: Vec<_> = records.iter().map(|(id, record)| Part::new(id, record.used)).collect();
        let mut is_complete = self.running == 0 && self.open_turns == 0;
        let mut last_printed = BTreeMap::new();
        for Group { threads, totals, has_failure } in &self.groups {
            let recorded: Vec<_> = threads.iter().filter_map(|id| records.get(id)).collect();
            let all_recorded = !threads.is_empty() && recorded.len() == threads.len();
            is_complete &= all_recorded || !has_failure;
            if all_recorded && recorded.iter().all(|record| record.used > 0) {
                continue;
            }
            // Each record accounts for one of the printed totals. The others are charged as they were printed.
            let mut totals = totals.clone();
            for record in recorded {
                if let Some(index) = totals.iter().position(|total| record.totals.contains(total)) {
                    totals.remove(index);
                }
            }
            for total in totals {
                let earlier = match threads.first() {
                    Some(id) if threads.len() == 1 => last_printed.insert(id, total).unwrap_or(0),
                    _ => 0,
                };
                parts.push(Part::new(&format!("codex {total}"), total.saturating_sub(earlier)));
            }
        }
        (parts, is_complete)
    }
}
