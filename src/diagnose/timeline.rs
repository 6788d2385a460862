//! A run's shape in a few lines, whatever its length: the start, the end, and what came after the longest silences.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;

use super::{
    diagnosis::{EventText, TimelineEntry},
    symptom::clip,
};

/// How many of the first events, the last events and the longest gaps are kept.
const FIRST: usize = 5;
const LAST: usize = 7;
const GAPS: usize = 3;
/// A shorter silence is no gap.
const MIN_GAP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Timeline {
    began: Option<Timestamp>,
    now: Option<Timestamp>,
    /// The longest silence since the last entry.
    silence: Duration,
    count: u64,
    first: Vec<TimedEvent>,
    last: VecDeque<TimedEvent>,
    gaps: Vec<TimedEvent>,
}

#[derive(Clone, Default)]
struct TimedEvent {
    index: u64,
    line: u64,
    at: Option<Timestamp>,
    gap: Duration,
    event: String,
}

impl Timeline {
    /// Lines are not strictly in order of time, so the clock never goes back.
    pub fn tick(&mut self, time: Timestamp) {
        self.began.get_or_insert(time);
        if let Ok(silence) = Duration::try_from(time.duration_since(self.now.unwrap_or(time))) {
            self.silence = self.silence.max(silence);
            self.now = Some(time);
        }
    }

    pub fn add(&mut self, line: u64, words: &[&str]) {
        let reused = if self.last.len() == LAST { self.last.pop_front() } else { None };
        let mut event = reused.unwrap_or_default().event;
        event.clear();
        event.extend(words.iter().flat_map(|word| [clip(word), " "]));
        let entry = TimedEvent { index: self.count, line, at: self.now, gap: std::mem::take(&mut self.silence), event };
        self.count += 1;
        if entry.gap >= MIN_GAP && self.gaps.get(GAPS - 1).is_none_or(|least| entry.gap > least.gap) {
            self.gaps.insert(self.gaps.partition_point(|longer| longer.gap >= entry.gap), entry.clone());
            self.gaps.truncate(GAPS);
        }
        if self.first.len() < FIRST { self.first.push(entry) } else { self.last.push_back(entry) }
    }

    pub fn began(&self) -> Option<Timestamp> {
        self.began
    }

    pub fn seconds(&self) -> Option<f64> {
        self.since_start(self.now)
    }

    fn since_start(&self, time: Option<Timestamp>) -> Option<f64> {
        Some(time?.duration_since(self.began?).as_millis() as f64 / 1000.0)
    }

    pub fn entries(&self) -> Vec<TimelineEntry> {
        let mut entries: Vec<_> = self.first.iter().chain(&self.gaps).chain(&self.last).collect();
        entries.sort_by_key(|entry| entry.index);
        entries.dedup_by_key(|entry| entry.index);
        let mut next = 0;
        let summarise = |entry: &TimedEvent| TimelineEntry {
            line: entry.line,
            at: self.since_start(entry.at),
            gap: self.gaps.iter().any(|long| long.index == entry.index).then(|| entry.gap.as_millis() as f64 / 1000.0),
            omitted: entry.index - std::mem::replace(&mut next, entry.index + 1),
            event: EventText(entry.event.clone()),
        };
        entries.into_iter().map(summarise).collect()
    }
}
