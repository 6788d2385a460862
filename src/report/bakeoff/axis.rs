//! The page's axis of time. A long pause between runs, such as the night before the repeats, is cut short.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::words;
use crate::bakeoff::Span;

/// A pause is cut if it is longer than this share of the time in which there were runs.
const LONGEST_PAUSE: f64 = 0.25;
/// The width of a pause that was cut, and of all of them together, in percent.
const PAUSE_WIDTH: f64 = 2.0;
const ALL_PAUSES_WIDTH: f64 = 20.0;
/// The least distance between two labels, in percent.
const TICK_DISTANCE: f64 = 13.0;
const STEPS_IN_SECONDS: [i64; 18] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400];

pub struct Axis {
    /// Each stretch of time that is drawn to scale, with its left edge.
    stretches: Vec<(Span, f64)>,
    percent_per_second: f64,
}

#[derive(Serialize)]
pub struct Mark {
    pub left: f64,
    pub width: f64,
    pub label: String,
}

impl Axis {
    /// Returns `None` if there is no span.
    pub fn over(spans: impl IntoIterator<Item = Span>) -> Option<Self> {
        let mut spans = Span::union(spans);
        let busy: f64 = spans.iter().map(|span| span.seconds()).sum();
        spans.dedup_by(|next, kept| {
            let is_short = Span { start: kept.end, end: next.start }.seconds() <= (busy * LONGEST_PAUSE).max(1.0);
            if is_short {
                kept.end = next.end;
            }
            is_short
        });
        let pauses = spans.len().checked_sub(1)? as f64;
        let pause_width = PAUSE_WIDTH.min(ALL_PAUSES_WIDTH / pauses);
        let seconds: f64 = spans.iter().map(|span| span.seconds()).sum();
        let percent_per_second = (100.0 - pauses * pause_width) / seconds.max(0.001);
        let mut left = 0.0;
        let mut stretches = Vec::new();
        for span in spans {
            stretches.push((span, left));
            left += span.seconds() * percent_per_second + pause_width;
        }
        Some(Self { stretches, percent_per_second })
    }

    /// Returns the place of a time, from 0 to 100. A time in a pause is at the pause's left edge.
    pub fn place(&self, time: Timestamp) -> f64 {
        let index = self.stretches.partition_point(|(span, _)| span.start <= time).saturating_sub(1);
        let (Span { start, end }, left) = self.stretches[index];
        left + Span { start, end: time.min(end) }.seconds() * self.percent_per_second
    }

    pub fn span(&self) -> Span {
        Span { start: self.stretches[0].0.start, end: self.stretches[self.stretches.len() - 1].0.end }
    }

    pub fn pauses(&self) -> Vec<Mark> {
        let pause = |[(before, _), (after, right)]: &[(Span, f64); 2]| {
            let left = self.place(before.end);
            let length = words::duration(Span { start: before.end, end: after.start }.seconds());
            Mark { left: rounded(left), width: rounded(right - left), label: format!("no run for {length}") }
        };
        self.stretches.array_windows().map(pause).collect()
    }

    /// Returns labels at round times in UTC. Each day's first also names the day, if there are several.
    pub fn ticks(&self) -> Vec<Mark> {
        let least = (TICK_DISTANCE / self.percent_per_second).ceil() as i64;
        let step = STEPS_IN_SECONDS.into_iter().find(|step| *step >= least).unwrap_or((least / 86_400 + 1) * 86_400);
        let day = |time: Timestamp| time.as_second().div_euclid(86_400);
        let has_several_days = day(self.span().start) != day(self.span().end);
        let mut ticks: Vec<Mark> = Vec::new();
        let mut last_day = None;
        for (span, _) in &self.stretches {
            let first = Timestamp::from_second((span.start.as_second().div_euclid(step) + 1) * step).ok();
            let round = std::iter::successors(first, |time| time.checked_add(Duration::from_secs(step as u64)).ok());
            let mut times: Vec<_> = round.take_while(|time| *time <= span.end).collect();
            if times.is_empty() {
                times.push(span.start);
            }
            for time in times {
                let left = self.place(time);
                if ticks.last().is_some_and(|last| left - last.left < TICK_DISTANCE - 0.1) {
                    continue;
                }
                let date =
                    if has_several_days && last_day.replace(day(time)) != Some(day(time)) { "\n%b %-d" } else { "" };
                let clock = if step < 60 { "%H:%M:%S" } else { "%H:%M" };
                ticks.push(Mark {
                    left: rounded(left),
                    width: 0.0,
                    label: time.strftime(&format!("{clock}{date}")).to_string(),
                });
            }
        }
        ticks
    }
}

/// A hundredth of a percent is less than a pixel.
pub fn rounded(percent: f64) -> f64 {
    (percent * 100.0).round() / 100.0
}
