//! Where a run's time went, by its request log.

use jiff::Timestamp;

use crate::trace::Request;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Span {
    pub fn seconds(self) -> f64 {
        self.end.duration_since(self.start).as_secs_f64().max(0.0)
    }

    /// Returns the time that any of `spans` covers, in order and with no overlap.
    pub fn union(spans: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| span.start <= span.end).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let overlaps = next.start <= kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        spans
    }
}

/// A run may have several requests at once, so each moment counts once: for the model if any request is with it.
#[derive(Debug, Default)]
pub struct Waits {
    /// When its requests were only waiting for their turns on a quota.
    pub queued: Vec<Span>,
    pub model_seconds: f64,
}

impl Waits {
    pub fn of(requests: &[Request]) -> Self {
        let sent = Span::union(requests.iter().map(|request| Span { start: request.sent, end: request.ended }));
        let waiting = Span::union(requests.iter().map(|request| Span { start: request.started, end: request.sent }));
        let mut queued = Vec::new();
        for mut wait in waiting {
            let first = sent.partition_point(|span| span.end <= wait.start);
            for busy in sent[first..].iter().take_while(|span| span.start < wait.end) {
                queued.push(Span { start: wait.start, end: busy.start });
                wait.start = busy.end;
            }
            queued.push(wait);
        }
        queued.retain(|span| span.start < span.end);
        Self { queued, model_seconds: seconds(&sent) }
    }

    pub fn queued_seconds(&self) -> f64 {
        seconds(&self.queued)
    }
}

fn seconds(spans: &[Span]) -> f64 {
    spans.iter().fold(0.0, |sum, span| sum + span.seconds())
}

/// Rounds to the millisecond.
pub fn rounded(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_second_counts_once(requests in prop::collection::vec((0..40_i64, 0..9_i64, 0..9_i64), 0..8)) {
            let at = |second| Timestamp::from_second(second).unwrap();
            let request = |&(start, wait, reply): &(i64, i64, i64)| {
                Request { started: at(start), sent: at(start + wait), ended: at(start + wait + reply), tokens: Default::default() }
            };
            let waits = Waits::of(&requests.iter().map(request).collect::<Vec<_>>());
            let is_sent = |now: &i64| requests.iter().any(|(start, wait, reply)| (start + wait..start + wait + reply).contains(now));
            let is_waiting = |now: &i64| requests.iter().any(|(start, wait, _)| (*start..start + wait).contains(now));
            prop_assert_eq!(waits.model_seconds, (0..60).filter(is_sent).count() as f64);
            prop_assert_eq!(waits.queued_seconds(), (0..60).filter(is_waiting).filter(|now| !is_sent(now)).count() as f64);
        }
    }
}
