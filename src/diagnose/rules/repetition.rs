//! A model that repeats a cycle of steps to the end of its run, or only says back what it was told.

use std::collections::VecDeque;

use super::call::{OpenCall, fingerprint};
use crate::{
    catalogue::CheckId,
    diagnose::symptom::{Symptom, clip},
    trace::CallKind,
};

/// The longest cycle that is looked for, in replies and calls.
const MAX_PERIOD: usize = 4;
/// Fewer identical calls may be a check for a flaky test.
const MIN_REPEATS: usize = 5;
const MIN_REPLY_REPEATS: usize = 3;
/// A shorter reply, such as "Done.", is rightly said more than once.
const MIN_SENTENCE: usize = 16;

#[derive(Default)]
pub struct Repetition {
    /// The latest steps, the newest first.
    recent: VecDeque<u64>,
    /// For each period, how many steps in a row have equalled the one that far back.
    streaks: [usize; MAX_PERIOD],
    steps_since_call: usize,
    prompt: Option<u64>,
    cycle: Option<Cycle>,
}

struct Cycle {
    symptom: Symptom,
    has_calls: bool,
    has_tests: bool,
    /// Whether it keeps asking for what it was told is not there.
    is_futile: bool,
    /// Whether the model has since said something new.
    was_left: bool,
}

impl Repetition {
    pub fn prompt(&mut self, words: &str) {
        self.prompt = (words.trim().len() >= MIN_SENTENCE).then(|| fingerprint(&[words.trim()]));
    }

    /// After a failed request, the same words are a retry.
    pub fn interrupt(&mut self) {
        self.recent.clear();
    }

    pub fn reply(&mut self, words: &str, line: u64) {
        let step = fingerprint(&[words]);
        self.steps_since_call += 1;
        let (repeats, has_calls) = self.step(step);
        let needed = if has_calls || words.len() < MIN_SENTENCE { MIN_REPEATS } else { MIN_REPLY_REPEATS };
        if self.prompt == Some(step) {
            self.found(line, false, || format!("the reply only repeats the prompt: {}", clip(words)));
        } else if repeats >= needed {
            self.found(line, has_calls, || format!("the same reply, again and again: {}", clip(words)));
        } else {
            // To run tests many times and then report on them is a check for a flaky one.
            self.cycle.take_if(|cycle| !cycle.has_calls || cycle.has_tests);
            if let Some(cycle) = &mut self.cycle {
                cycle.was_left = true;
            }
        }
    }

    pub fn call(&mut self, call: &OpenCall, failed: bool, output: &str, line: u64) {
        self.steps_since_call = 0;
        if call.kind == CallKind::Wait {
            return self.interrupt();
        }
        if self.step(call.fingerprint.rotate_left(16) ^ fingerprint(&[output])).0 >= MIN_REPEATS {
            let cycle = self.found(line, true, || {
                format!("the same call and result, again and again: {} {}", call.tool, call.input)
            });
            cycle.has_tests |= call.kind == CallKind::Test;
            cycle.is_futile |= failed && call.kind != CallKind::Command;
        } else {
            self.cycle = None;
        }
    }

    /// Adds a step. Returns how many times the latest steps have been repeated, and whether there is a call among them.
    fn step(&mut self, step: u64) -> (usize, bool) {
        let mut most = (1, false);
        for (back, streak) in self.streaks.iter_mut().enumerate() {
            *streak = if self.recent.get(back) == Some(&step) { *streak + 1 } else { 0 };
            let repeats = *streak / (back + 1) + 1;
            if repeats > most.0 {
                most = (repeats, self.steps_since_call <= back);
            }
        }
        self.recent.truncate(MAX_PERIOD - 1);
        self.recent.push_front(step);
        most
    }

    fn found(&mut self, line: u64, has_calls: bool, evidence: impl FnOnce() -> String) -> &mut Cycle {
        self.cycle.get_or_insert_with(|| Cycle {
            symptom: Symptom::new(CheckId::RUN_LOOP, line, &evidence()),
            has_calls,
            has_tests: false,
            is_futile: false,
            was_left: false,
        })
    }

    /// A model that left its cycle by itself may have been polling.
    pub fn symptom(&self) -> Option<Symptom> {
        self.cycle.as_ref().map(|cycle| cycle.symptom.clone().sure_if(!cycle.was_left || cycle.is_futile))
    }
}
