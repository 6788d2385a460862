//! Gives each receipt its traces, its standard error and its request log.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet, hash_map::Entry},
    ffi::OsStr,
    path::Path,
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;

use super::{
    gather::Files,
    places::{Place, Places},
    receipts::Receipt,
    shared,
};
use crate::{
    diagnose::{
        Diagnosis, Skipped, keep_last_attempts,
        listing::{is_plain, run_name},
        name,
    },
    host::fs,
};

/// How far a file's time may be off, on a file system that rounds it.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// The files of one run. One with no receipt has one trace.
pub struct Joined {
    pub receipt: Option<Receipt>,
    pub traces: Vec<Diagnosis>,
}

pub fn join(Files { candidates, mut receipts, mut places, .. }: Files) -> (Vec<Joined>, Vec<Skipped>) {
    let survey = candidates.diagnose();
    let mut traces = Traces::new(survey.runs, survey.skipped, &mut places);
    // A file that several runs wrote in turn is the last one's.
    receipts.sort_by_cached_key(|receipt| (Reverse(receipt.started), receipt.is_unfinished()));
    for place in shared::settle(&mut receipts, &mut places) {
        traces.skip_shared(&place);
    }
    let mut claimed = receipts.iter_mut().map(|receipt| traces.take_recorded(receipt, &mut places)).collect_vec();
    for (receipt, claimed) in receipts.iter().zip(&mut claimed) {
        claimed.extend(traces.take_named_like(receipt, &mut places));
    }
    if traces.all.iter().any(Option::is_some) {
        traces.skip_links(&mut places);
        traces.take_by_session(&receipts, &mut claimed);
        traces.take_from_other_folders(&receipts, &mut claimed);
        traces.take_by_time(&receipts, &mut claimed, &mut places);
    }

    // Of the copies of a receipt, the one that has most of its files is kept.
    let Traces { all, mut skipped, .. } = traces;
    let mut pairs = receipts.into_iter().zip(claimed).collect_vec();
    pairs.sort_by_cached_key(|(_, traces)| Reverse(traces.iter().map(|trace| trace.files.len()).sum::<usize>()));
    let mut originals = HashMap::new();
    let mut runs = Vec::new();
    for (receipt, traces) in pairs {
        let path = name(&receipt.path);
        match originals.entry(receipt.identity) {
            Entry::Occupied(original) => {
                skipped.push(Skipped { path, reason: format!("a copy of {}", original.get()), matters: false })
            }
            Entry::Vacant(entry) => {
                entry.insert(path);
                runs.push(Joined { receipt: Some(receipt), traces });
            }
        }
    }
    let mut alone = all.into_iter().flatten().collect_vec();
    skipped.extend(keep_last_attempts(&mut alone));
    runs.extend(alone.into_iter().map(|trace| Joined { receipt: None, traces: vec![trace] }));
    (runs, skipped)
}

/// The diagnoses that no receipt has taken yet.
struct Traces {
    all: Vec<Option<Diagnosis>>,
    by_place: HashMap<Place, Vec<usize>>,
    by_run: HashMap<Place, Vec<usize>>,
    skipped: Vec<Skipped>,
}

impl Traces {
    fn new(all: Vec<Diagnosis>, skipped: Vec<Skipped>, places: &mut Places) -> Self {
        let (mut by_place, mut by_run) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, trace) in all.iter().enumerate() {
            by_run.entry(places.of(&trace.files[0]).run()).or_default().push(index);
            for file in &trace.files {
                by_place.entry(places.of(file).uncompressed()).or_default().push(index);
            }
        }
        Self { all: all.into_iter().map(Some).collect(), by_place, by_run, skipped }
    }

    fn skip_shared(&mut self, place: &Place) {
        let indices = self.by_place.get(place).into_iter().flatten();
        if let Some(trace) = indices.filter_map(|&index| self.all[index].take()).last() {
            let reason = "several runs took it for theirs; give each a --trace of its own".into();
            self.skipped.push(Skipped { path: trace.path, reason, matters: true });
        }
    }

    /// Skips each link, such as `latest.jsonl`, to a file that was found itself.
    fn skip_links(&mut self, places: &mut Places) {
        for slot in &mut self.all {
            let is_link = |trace: &mut Diagnosis| {
                let file = &trace.files[0];
                fs::read_link(file).is_some()
                    && self.by_place.contains_key(&places.of(&fs::canonical(file)).uncompressed())
            };
            let reason = || "a link to a file that is reported".into();
            self.skipped.extend(slot.take_if(is_link).map(|it| Skipped {
                path: it.path,
                reason: reason(),
                matters: false,
            }));
        }
    }

    /// Also gives each of the receipt's own diagnoses the path at which its trace is now.
    fn take_recorded(&mut self, receipt: &mut Receipt, places: &mut Places) -> Vec<Diagnosis> {
        let (mut indices, mut moved) = (Vec::new(), HashMap::new());
        for path in receipt.traces() {
            let now = places.now(receipt, path).into_iter().find_map(|place| self.by_place.get(&place.uncompressed()));
            let Some(now) = now else { continue };
            indices.extend(now);
            moved.extend(self.all[now[0]].as_ref().map(|trace| (path.as_os_str().to_owned(), trace.path.clone())));
        }
        for stored in &mut receipt.diagnoses {
            if let Some(path) = moved.get(OsStr::new(&stored.path)) {
                stored.path.clone_from(path);
            }
        }
        self.take(&indices, receipt)
    }

    fn take_named_like(&mut self, receipt: &Receipt, places: &mut Places) -> Vec<Diagnosis> {
        let names = [receipt.intended_path(), &receipt.path].map(|path| places.of(path).run());
        let mut indices =
            names.iter().dedup().filter_map(|name| self.by_run.get(name)).flatten().copied().collect_vec();
        indices.retain(|&index| self.all[index].as_ref().is_some_and(|trace| !is_older(trace, receipt)));
        self.take(&indices, receipt)
    }

    /// A trace of another session than the receipt says has been written over since.
    fn take(&mut self, indices: &[usize], receipt: &Receipt) -> Vec<Diagnosis> {
        if indices.is_empty() {
            return Vec::new();
        }
        let sessions: HashSet<_> = sessions(&receipt.diagnoses).collect();
        let is_own = |trace: &mut Diagnosis| {
            let Some(session) = trace.activity.session.as_ref().filter(|_| !sessions.is_empty()) else { return true };
            // A log that retries an eval holds samples of the run before, which gets them by their sessions.
            let is_carried = trace.activity.task.is_some() && trace.activity.started < receipt.started;
            sessions.contains(session) && !is_carried
        };
        // Most runs have one, and `collect` would make room for four.
        let mut taken = Vec::with_capacity(1);
        taken.extend(indices.iter().filter_map(|&index| self.all[index].take_if(is_own)));
        taken
    }

    /// Finds the traces that were parted from their receipts, and the copies of those that were not. A session that was
    /// resumed has other counts.
    fn take_by_session(&mut self, receipts: &[Receipt], claimed: &mut [Vec<Diagnosis>]) {
        let key =
            |trace: &Diagnosis| Some((trace.activity.session.clone()?, trace.format.id, trace.activity.tool_calls));
        let stored =
            receipts.iter().zip(0..).flat_map(|(receipt, index)| receipt.diagnoses.iter().map(move |it| (it, index)));
        let owners: HashMap<_, usize> = stored.filter_map(|(trace, index)| Some((key(trace)?, index))).collect();
        for slot in &mut self.all {
            let Some(&owner) = slot.as_ref().and_then(key).and_then(|key| owners.get(&key)) else { continue };
            let Some(trace) = slot.take() else { continue };
            // The copies of a sample are dropped along with its earlier attempts.
            let is_sample = trace.activity.task.is_some();
            let own = if is_sample { None } else { claimed[owner].iter().find(|own| key(own) == key(&trace)) };
            match own {
                Some(own) => self.skipped.push(Skipped {
                    path: trace.path,
                    reason: format!("a copy of {}", own.path),
                    matters: false,
                }),
                None => claimed[owner].push(trace),
            }
        }
    }

    /// Joins `receipts/7.json` and `traces/7.jsonl`, if no other receipt or file that is left has that name.
    fn take_from_other_folders(&mut self, receipts: &[Receipt], claimed: &mut [Vec<Diagnosis>]) {
        let left = self.all.iter().zip(0..).filter_map(|(trace, index)| Some((trace.as_ref()?, index)));
        let mut by_name = left.map(|(trace, index)| (run_name(&trace.files[0]).to_owned(), index)).into_group_map();
        let names = receipts.iter().counts_by(|receipt| run_name(&receipt.path));
        for (receipt, claimed) in receipts.iter().zip(claimed) {
            let name = run_name(&receipt.path);
            if is_plain(name) || names[name] > 1 || !claimed.iter().all(Diagnosis::is_from_requests) {
                continue;
            }
            let indices: Vec<usize> = by_name.remove(name).unwrap_or_default();
            let mut traces = indices.iter().flat_map(|&index| &self.all[index]);
            if traces.clone().map(|trace| &trace.path).all_equal() && !traces.any(|trace| is_older(trace, receipt)) {
                claimed.extend(self.take(&indices, receipt));
            }
        }
    }

    /// Gives a receipt that has no trace those in its folder and below which began while it was the only run going.
    fn take_by_time(&mut self, receipts: &[Receipt], claimed: &mut [Vec<Diagnosis>], places: &mut Places) {
        let spans =
            receipts.iter().zip(0..).filter_map(|(receipt, index)| Some((receipt.started?, receipt.ended?, index)));
        let spans: Vec<(_, _, usize)> = spans.sorted().collect();
        // For each run, when the last of those that began before it ended.
        let ends =
            spans.iter().scan(Timestamp::MIN, |last, (_, end, _)| Some(std::mem::replace(last, (*last).max(*end))));
        let earlier_ends = ends.collect_vec();
        let has_none = claimed
            .iter()
            .map(|traces| traces.iter().all(|it| it.is_from_requests() || it.is_from_stderr()))
            .collect_vec();
        for slot in &mut self.all {
            let Some((trace, started)) = slot.as_ref().and_then(|trace| Some((trace, trace.activity.started?))) else {
                continue;
            };
            let Some(last) = spans.partition_point(|(start, ..)| *start <= started).checked_sub(1) else { continue };
            let (_, end, index) = spans[last];
            let [outer, inner] = [&receipts[index].path, &trace.files[0]].map(|path| places.of(path));
            let is_during = earlier_ends[last] < started && started <= end;
            if is_during && has_none[index] && !trace.is_from_requests() && places.below(&outer, &inner).is_some() {
                claimed[index].extend(slot.take());
            }
        }
    }
}

fn sessions(traces: &[Diagnosis]) -> impl Iterator<Item = &String> {
    traces.iter().filter_map(|trace| trace.activity.session.as_ref())
}

/// Whether a trace was last written before this run began. Copying gives files later times, and so hides that.
fn is_older(trace: &Diagnosis, receipt: &Receipt) -> bool {
    let written =
        |path: &Path| Timestamp::try_from(fs::stat(path).ok()?.modified().ok()?).ok()?.checked_add(CLOCK_SLACK).ok();
    // An empty one was made for this run by the shell, perhaps long before a quota let it start.
    !trace.is_from_stderr()
        && written(&trace.files[0]).is_some_and(|time| Some(time) < receipt.started)
        && written(&receipt.path) >= receipt.started
}
