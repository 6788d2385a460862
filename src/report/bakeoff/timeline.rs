//! The page's timeline: a bar for each run, with its waits on a quota.

use std::{cmp::Reverse, collections::BinaryHeap};

use itertools::Itertools;
use serde::Serialize;

use super::{
    axis::{Axis, rounded},
    words,
};
use crate::{
    bakeoff::{Bakeoff, Group, Run, Span},
    text,
};

/// Up to this many runs, each has a lane of its own and is named. More share lanes, one after another.
const MAX_NAMED: usize = 24;
/// How many groups are drawn apart.
const MAX_GROUPS: usize = 8;
/// The height of a lane in pixels, at least and at most, and of all lanes together if that allows.
const LANE_HEIGHTS: (usize, usize) = (2, 20);
const FULL_HEIGHT: usize = 560;
/// A wait that is narrower, in percent of the axis, would not show by itself.
const NARROWEST_WAIT: f64 = 0.1;

#[derive(Serialize)]
pub struct Timeline {
    sections: Vec<Section>,
    is_named: bool,
    lane_height: usize,
    /// How many runs have no times.
    untimed: usize,
}

#[derive(Serialize)]
struct Section {
    id: String,
    name: String,
    lanes: Vec<Vec<Bar>>,
}

#[derive(Serialize)]
struct Bar {
    /// Its index among all runs.
    run: usize,
    name: String,
    verdict: &'static str,
    left: f64,
    width: f64,
    /// The left edge and the width of each, in percent of the bar.
    waits: Vec<(f64, f64)>,
}

impl Timeline {
    pub fn of(bakeoff: &Bakeoff, axis: &Axis) -> Self {
        let timed = bakeoff.runs.iter().enumerate().filter_map(|(index, run)| Some((run.span()?, index, run)));
        let timed = timed.sorted_by_key(|&(span, index, _)| (span, index)).collect_vec();
        let is_named = timed.len() <= MAX_NAMED;
        let section = |id: &str, name: String, has: &dyn Fn(&Run) -> bool| {
            let runs = timed.iter().filter(|(_, _, run)| has(run));
            let bars = runs.map(|&(span, index, run)| (span, Bar::of(run, index, span, axis)));
            let lanes = if is_named { bars.map(|(_, bar)| vec![bar]).collect() } else { pack(bars) };
            Section { id: id.into(), name, lanes }
        };
        let (apart, others) = bakeoff.groups.split_at(bakeoff.groups.len().min(MAX_GROUPS));
        let of_group = |group: &Group| section(&group.id, group.name.clone(), &|run| run.group == group.id);
        let mut sections = apart.iter().map(of_group).collect_vec();
        let name = text::count(others.len(), "more group");
        sections.push(section("", name, &|run| apart.iter().all(|group| group.id != run.group)));
        sections.retain(|section| !section.lanes.is_empty());
        let lanes: usize = sections.iter().map(|section| section.lanes.len()).sum();
        let lane_height = (FULL_HEIGHT / lanes.max(1)).clamp(LANE_HEIGHTS.0, LANE_HEIGHTS.1);
        Self { sections, is_named, lane_height, untimed: bakeoff.runs.len() - timed.len() }
    }
}

/// Puts each bar in the topmost lane that is free when its run starts. They must come in order of time.
fn pack(bars: impl Iterator<Item = (Span, Bar)>) -> Vec<Vec<Bar>> {
    let mut lanes: Vec<Vec<Bar>> = Vec::new();
    let (mut busy, mut free) = (BinaryHeap::new(), BinaryHeap::new());
    for (span, bar) in bars {
        while let Some(&Reverse((end, lane))) = busy.peek()
            && end <= span.start
        {
            busy.pop();
            free.push(Reverse(lane));
        }
        let lane = free.pop().map_or(lanes.len(), |Reverse(lane)| lane);
        if lane == lanes.len() {
            lanes.push(Vec::new());
        }
        lanes[lane].push(bar);
        busy.push(Reverse((span.end, lane)));
    }
    lanes
}

impl Bar {
    fn of(run: &Run, index: usize, span: Span, axis: &Axis) -> Self {
        let (left, right) = (axis.place(span.start), axis.place(span.end));
        let place = |time| axis.place(time).clamp(left, right);
        // Narrow waits are drawn as one of their total width, at the first one's place.
        let mut waits: Vec<(f64, f64)> = Vec::new();
        for wait in &run.queued {
            let (start, end) = (place(wait.start), place(wait.end));
            match waits.last_mut() {
                Some((_, width)) if *width < NARROWEST_WAIT && end - start < NARROWEST_WAIT => *width += end - start,
                _ => waits.push((start, end - start)),
            }
        }
        waits.retain(|(_, width)| *width >= NARROWEST_WAIT / 2.0);
        let of_bar = |percent: f64| rounded(percent / (right - left) * 100.0);
        let labels = words::labels(run);
        Self {
            run: index,
            name: if labels.is_empty() { words::place(run) } else { labels },
            verdict: words::verdict(run.verdict),
            left: rounded(left),
            width: rounded(right - left),
            waits: waits.into_iter().map(|(start, width)| (of_bar(start - left), of_bar(width))).collect(),
        }
    }
}
