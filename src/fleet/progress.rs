//! Shows on standard error what a slow worker is busy with.

use std::{
    collections::BTreeMap,
    io::{Write, stderr},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::text::{human, printable};

/// A spinner on a terminal. Elsewhere, plain lines that grow rarer as the work goes on, and none for a quick run.
pub struct ProgressLine {
    /// It clears its line when it is dropped.
    spinner: Option<ProgressBar>,
    last_line: String,
    started: Instant,
    written: Instant,
}

const SHORTEST_GAP: Duration = Duration::from_secs(3);
const LONGEST_GAP: Duration = Duration::from_secs(30);

impl Default for ProgressLine {
    fn default() -> Self {
        Self { spinner: None, last_line: String::new(), started: Instant::now(), written: Instant::now() }
    }
}

impl ProgressLine {
    pub fn show(&mut self, activity: &str) {
        let activity = activity.lines().next().unwrap_or_default();
        // indicatif draws nothing on a terminal that cannot move its cursor.
        if !ProgressDrawTarget::stderr().is_hidden() {
            let start = || {
                let style =
                    ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}").expect("the template is constant");
                let spinner = ProgressBar::new_spinner().with_style(style);
                spinner.enable_steady_tick(Duration::from_millis(100));
                spinner
            };
            self.spinner.get_or_insert_with(start).set_message(activity.to_owned());
        } else if let Some(line) = self.line_for_log(activity, Instant::now()) {
            let _ = writeln!(stderr(), "preflight: {line}");
        }
    }

    /// Returns the line that is due. One that says nothing new comes after the longest gap, to show that all is alive.
    fn line_for_log(&mut self, activity: &str, now: Instant) -> Option<String> {
        let elapsed = now - self.started;
        let is_new = self.last_line != activity;
        let gap = if is_new { (elapsed / 4).clamp(SHORTEST_GAP, LONGEST_GAP) } else { LONGEST_GAP };
        if now - self.written < gap {
            return None;
        }
        self.last_line = activity.into();
        self.written = now;
        Some(format!("{activity} ({})", human(Duration::from_secs(elapsed.as_secs()))))
    }
}

/// The same for many hosts: how many are done, and what one of the others is busy with.
pub struct FleetProgress {
    progress: ProgressLine,
    busy: BTreeMap<String, String>,
    done: usize,
    total: usize,
}

impl FleetProgress {
    pub fn new(total: usize) -> Self {
        Self { progress: ProgressLine::default(), busy: BTreeMap::new(), done: 0, total }
    }

    pub fn show(&mut self, host: &str, activity: &str) {
        let line = printable(&format!("{host}: {activity}"));
        self.draw(&line);
        self.busy.insert(host.into(), line);
    }

    pub fn finish(&mut self, host: &str) {
        self.busy.remove(host);
        self.done += 1;
        if let Some(line) = self.busy.values().next().cloned() {
            self.draw(&line);
        }
    }

    fn draw(&mut self, line: &str) {
        match self.total {
            1 => self.progress.show(line),
            total => self.progress.show(&format!("{} of {total} hosts done; {line}", self.done)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds, of the first 120, at which a log gets a line.
    fn logged(activity: impl Fn(u64) -> String) -> Vec<u64> {
        let mut progress = ProgressLine::default();
        let start = progress.written;
        progress.started = start;
        let is_logged =
            |second: &u64| progress.line_for_log(&activity(*second), start + Duration::from_secs(*second)).is_some();
        (0..120).filter(is_logged).collect()
    }

    #[test]
    fn a_log_gets_ever_fewer_lines_and_is_never_silent_for_long() {
        assert_eq!(logged(|second| second.to_string()), [3, 6, 9, 12, 16, 22, 30, 40, 54, 72, 96]);
        assert_eq!(logged(|_| "waiting".into()), [3, 33, 63, 93]);
    }
}
