//! A model that goes round in a circle to the end of its run, or only says back what it was told.

use std::collections::VecDeque;

use super::tools::Open;
use crate::diagnose::{
    sign::{Sign, clip},
    work::Work,
};

/// The longest circle that is looked for, in replies and calls.
const PERIODS: usize = 4;
/// Fewer identical calls may be a check for a flaky test.
const ROUNDS: usize = 5;
const ROUNDS_OF_TALK: usize = 3;
/// A shorter reply, such as "Done.", is rightly said more than once.
const SENTENCE: usize = 16;

#[derive(Default)]
pub struct Repetition {
    /// The latest steps, the newest first.
    recent: VecDeque<u64>,
    /// For each period, how many steps in a row have equalled the one that far back.
    streaks: [usize; PERIODS],
    steps_since_call: usize,
    prompt: Option<u64>,
    circle: Option<Circle>,
}

struct Circle {
    sign: Sign,
    has_calls: bool,
    has_tests: bool,
    /// Whether it keeps asking for what it was told is not there.
    is_futile: bool,
    /// Whether the model has since said something new.
    was_left: bool,
}

/// Enough to tell whether two texts are the same, at the speed of memory.
pub fn fingerprint(parts: &[&str]) -> u64 {
    let mut checksum = flate2::Crc::new();
    parts.iter().for_each(|part| checksum.update(part.as_bytes()));
    u64::from(checksum.amount()) << 32 | u64::from(checksum.sum())
}

impl Repetition {
    pub fn prompt(&mut self, words: &str) {
        self.prompt = (words.trim().len() >= SENTENCE).then(|| fingerprint(&[words.trim()]));
    }

    /// After a failed request, the same words are a retry.
    pub fn interrupt(&mut self) {
        self.recent.clear();
    }

    pub fn reply(&mut self, words: &str, line: u64) {
        let step = fingerprint(&[words]);
        self.steps_since_call += 1;
        let (rounds, has_calls) = self.step(step);
        if self.prompt == Some(step) {
            self.found(line, false, || format!("the reply only repeats the prompt: {}", clip(words)));
        } else if rounds >= if has_calls || words.len() < SENTENCE { ROUNDS } else { ROUNDS_OF_TALK } {
            self.found(line, has_calls, || format!("the same reply, again and again: {}", clip(words)));
        } else {
            // To run tests many times and then report on them is a check for a flaky one.
            self.circle.take_if(|circle| !circle.has_calls || circle.has_tests);
            if let Some(circle) = &mut self.circle {
                circle.was_left = true;
            }
        }
    }

    pub fn call(&mut self, call: &Open, failed: bool, output: &str, line: u64) {
        self.steps_since_call = 0;
        if call.work == Work::Wait {
            return self.interrupt();
        }
        if self.step(call.fingerprint.rotate_left(16) ^ fingerprint(&[output])).0 >= ROUNDS {
            let circle = self.found(line, true, || {
                format!("the same call and result, again and again: {} {}", call.tool, call.input)
            });
            circle.has_tests |= call.work == Work::Test;
            circle.is_futile |= failed && call.work != Work::Command;
        } else {
            self.circle = None;
        }
    }

    /// How many times the latest steps have gone round, and whether there is a call among them.
    fn step(&mut self, step: u64) -> (usize, bool) {
        let mut most = (1, false);
        for (back, streak) in self.streaks.iter_mut().enumerate() {
            *streak = if self.recent.get(back) == Some(&step) { *streak + 1 } else { 0 };
            let rounds = *streak / (back + 1) + 1;
            if rounds > most.0 {
                most = (rounds, self.steps_since_call <= back);
            }
        }
        self.recent.truncate(PERIODS - 1);
        self.recent.push_front(step);
        most
    }

    fn found(&mut self, line: u64, has_calls: bool, evidence: impl FnOnce() -> String) -> &mut Circle {
        let sign = || Sign::new("run.loop", line, &evidence());
        self.circle.get_or_insert_with(|| Circle {
            sign: sign(),
            has_calls,
            has_tests: false,
            is_futile: false,
            was_left: false,
        })
    }

    /// A model that left its circle by itself may have been polling.
    pub fn sign(&self) -> Option<Sign> {
        self.circle.as_ref().map(|circle| circle.sign.clone().sure_if(!circle.was_left || circle.is_futile))
    }
}
