//! Shows on standard error what a slow worker is busy with.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, Write, stderr},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::text::printable;

/// A spinner on a terminal. Elsewhere, a new line at most every few seconds, so that a quick run leaves none.
pub struct ProgressLine {
    /// It clears its line when it is dropped.
    spinner: Option<ProgressBar>,
    last_line: String,
    written: Instant,
}

const BETWEEN_LINES: Duration = Duration::from_secs(3);

impl Default for ProgressLine {
    fn default() -> Self {
        Self { spinner: None, last_line: String::new(), written: Instant::now() }
    }
}

impl ProgressLine {
    pub fn show(&mut self, activity: &str) {
        let activity = activity.lines().next().unwrap_or_default();
        if stderr().is_terminal() {
            let start = || {
                let style =
                    ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}").expect("the template is constant");
                let spinner = ProgressBar::new_spinner().with_style(style);
                spinner.enable_steady_tick(Duration::from_millis(100));
                spinner
            };
            self.spinner.get_or_insert_with(start).set_message(activity.to_owned());
        } else if self.written.elapsed() >= BETWEEN_LINES && self.last_line != activity {
            self.last_line = activity.into();
            self.written = Instant::now();
            let _ = writeln!(stderr(), "preflight: {activity}");
        }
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
