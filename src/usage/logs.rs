//! The usage of a harness that prints no JSON, from the logs that this call wrote.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use itertools::Itertools;
use jiff::Timestamp;

use super::ledger::Ledger;
use crate::{
    harness::{inspect, mini_swe_agent},
    host::fs,
    text::{self, json},
    trace::{Event, JsonObject, LogNotice, Tokens, TraceReader, TurnEnd},
};

static NOTICES: [&LogNotice; 2] = [&inspect::LOG_NOTICE, &mini_swe_agent::LOG_NOTICE];

const MAX_PATH: usize = 4096;
const MAX_LOGS: usize = 10_000;
/// A file's time comes from a clock that may be this far behind.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// The logs that a call has named.
#[derive(Default)]
pub struct Logs {
    /// The directory that the command works in, if a wrapper changes that.
    dir: PathBuf,
    /// The log that its command line asks for.
    asked_for: Option<PathBuf>,
    /// Whether the command is a harness that writes logs.
    is_expected: bool,
    /// For each log that it has printed, the paths that it may have. A path that was wrapped can be read in several ways.
    named: Vec<Vec<PathBuf>>,
    /// A notice whose path has been wrapped, and the lines of that so far.
    unfinished: Option<(&'static LogNotice, Vec<String>)>,
}

/// What one log says of this call.
#[derive(Default)]
pub struct LoggedUsage {
    /// Its name among the parts of a call's usage.
    pub source: String,
    pub tokens: Option<Tokens>,
    /// Whether it could not be read, or one of its runs has no recorded end.
    pub is_partial: bool,
    pub is_missing: bool,
    /// Whether it has samples that an earlier call has paid for.
    has_carried: bool,
    /// Whether it states its task's total, as no trajectory does.
    has_total: bool,
}

impl Logs {
    pub fn of_command(program: &str, arguments: &[String], dir: PathBuf) -> Self {
        let asked_for = mini_swe_agent::output_argument(program, arguments);
        let is_expected = asked_for.is_some() || program == "inspect";
        Self { dir, asked_for, is_expected, named: Vec::new(), unfinished: None }
    }

    /// Takes a line of plain output.
    pub fn read_line(&mut self, line: &str) {
        let line = text::printable(line);
        // It may stand in a frame, or follow a logger's name and level.
        let line = line.trim_matches([' ', '\r', '│']);
        let started = NOTICES.iter().find_map(|notice| Some((*notice, line.split_once(notice.start)?.1)));
        if let Some((notice, rest)) = started {
            self.unfinished = Some((notice, vec![rest.trim_start().into()]));
        } else if let Some((_, lines)) = &mut self.unfinished {
            lines.push(line.into());
        }
        let Some((notice, lines)) = &mut self.unfinished else { return };
        lines.retain(|line| !line.is_empty());
        let joined = lines.concat();
        if (notice.path)(&joined).is_some() {
            let paths = unwrapped(lines).iter().filter_map(|words| (notice.path)(words)).map(PathBuf::from).collect();
            self.add(paths);
        } else if joined.len() < MAX_PATH && !line.is_empty() {
            return;
        }
        self.unfinished = None;
    }

    /// Takes a record of the output.
    pub fn read_record(&mut self, record: &JsonObject) {
        inspect::reported_paths(record).into_iter().for_each(|path| self.add(vec![path]));
    }

    fn add(&mut self, paths: Vec<PathBuf>) {
        if self.named.len() < MAX_LOGS && !paths.is_empty() {
            self.named.push(paths);
        }
    }

    /// Reads the logs that were written after `since`. Any other is not this call's, whatever its output says.
    pub fn read(&self, since: Timestamp) -> Vec<LoggedUsage> {
        let find = |paths: &[PathBuf]| {
            let mut whole = paths.iter().filter_map(|path| completed(self.dir.join(path), since));
            whole.find(|path| is_written_since(path, since)).map(|path| fs::canonical(&path))
        };
        let printed = self.named.iter().map(|paths| find(paths)).collect_vec();
        let found: BTreeSet<_> =
            printed.iter().flatten().cloned().chain(self.asked_for.as_slice().chunks(1).filter_map(find)).collect();
        // The log of a retry counts the whole task, and `eval-set` then removes the one before.
        let last_of_tasks: BTreeMap<_, _> =
            found.iter().filter_map(|path| Some((inspect::task_in_name(path)?, path))).collect();
        let is_replaced = |path: &Path| {
            inspect::task_in_name(path).and_then(|task| last_of_tasks.get(task)).is_some_and(|last| *last != path)
        };
        let mut logs = Vec::new();
        for path in found.iter().filter(|path| !is_replaced(path)) {
            let mut log = read_log(path, since).unwrap_or_else(LoggedUsage::not_found);
            // Two runs have written to one name, so one of their trajectories is lost.
            log.is_partial |= !log.has_total && printed.iter().flatten().filter(|other| *other == path).count() > 1;
            logs.push(log);
        }
        let mut missing = self.named.iter().zip(&printed).filter(|(_, found)| found.is_none());
        if missing.any(|(paths, _)| !is_replaced(&paths[0])) || found.is_empty() && self.is_expected {
            logs.push(LoggedUsage::not_found());
        }
        logs
    }
}

/// Returns the one log of this call that a path which was cut short can stand for.
fn completed(path: PathBuf, since: Timestamp) -> Option<PathBuf> {
    let Some(start) = path.file_name()?.to_str().and_then(|name| name.strip_suffix(inspect::CUT)) else {
        return Some(path);
    };
    let fits =
        |file: &PathBuf| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()));
    let listed = fs::list(fs::dir_of(&path)).ok()?;
    listed.into_iter().filter(|file| fits(file) && is_written_since(file, since)).exactly_one().ok()
}

fn is_written_since(path: &Path, since: Timestamp) -> bool {
    let found = fs::stat(path).ok().filter(|found| found.is_file());
    let written = found.and_then(|found| (found.modified().ok()? + CLOCK_TICK).duration_since(UNIX_EPOCH).ok());
    written.is_some_and(|time| time.as_millis() as i64 >= since.as_millisecond())
}

/// Returns the texts that may have been wrapped into these lines. A line ends at a space, or inside a long word.
fn unwrapped(lines: &[String]) -> Vec<String> {
    const MAX_BREAKS: usize = 6;
    let mut texts = vec![lines[0].clone()];
    for (index, line) in lines[1..].iter().enumerate() {
        let gaps: &[&str] = if index < MAX_BREAKS { &["", " "] } else { &[""] };
        texts = texts.iter().flat_map(|text| gaps.iter().map(move |gap| format!("{text}{gap}{line}"))).collect();
    }
    texts
}

/// One run of a log, while it is read.
#[derive(Default)]
struct LoggedRun {
    started: Option<Timestamp>,
    ledger: Ledger,
    has_ended: bool,
}

fn read_log(path: &Path, since: Timestamp) -> Option<LoggedUsage> {
    if mini_swe_agent::is_shared(path) {
        return None;
    }
    let mut usage = LoggedUsage { source: path.display().to_string(), ..LoggedUsage::default() };
    let mut run = LoggedRun::default();
    let mut total = None;
    let mut note = |event: Event| match event {
        Event::Time(time) => run.started = run.started.or(time),
        Event::Usage(report) => run.ledger.add(report),
        Event::End(end) => run.has_ended = !matches!(end, TurnEnd::Interrupted | TurnEnd::Unrecorded),
        Event::TaskTotal(tokens) => total = Some(tokens),
        Event::RunOver { .. } => usage.add(std::mem::take(&mut run), since),
        _ => {}
    };
    let mut reader: Option<Box<dyn TraceReader>> = None;
    let mut read = |text: &str| {
        let record = JsonObject::parse(text)?;
        if reader.is_none() {
            let sources = [&inspect::TRACE_SOURCE, &mini_swe_agent::TRACE_SOURCE];
            reader = sources.iter().find_map(|source| (source.recognise)(&record));
        }
        let reader = reader.as_mut()?;
        reader.read(&record, &record.get(reader.body_key()).object(), &mut note);
        Some(())
    };
    let mut each = |_, text: &str| read(text).or_else(|| read(&json::without_non_finite_numbers(text))).is_some();
    inspect::archive::records(path, &mut each).ok()?;
    reader?.finish(&mut note);
    // The total also has the attempts that failed, and the samples that were cancelled or not logged.
    usage.has_total = total.is_some();
    if usage.has_total && !usage.has_carried {
        usage.tokens = total;
        usage.is_partial = false;
    }
    Some(usage)
}

impl LoggedUsage {
    fn not_found() -> Self {
        Self { is_partial: true, is_missing: true, ..Self::default() }
    }

    fn add(&mut self, run: LoggedRun, since: Timestamp) {
        // A log that retries an eval holds the samples that an earlier call has paid for.
        if run.started.is_some_and(|started| started < since) {
            self.has_carried = true;
            return;
        }
        // A later call may write to the same path, and pays for itself.
        if let Some(started) = run.started.filter(|_| self.tokens.is_none()) {
            self.source += &format!(" {started}");
        }
        self.is_partial |= !run.has_ended;
        if let Some(tokens) = run.ledger.total() {
            self.tokens = Some(self.tokens.unwrap_or_default() + tokens);
        }
    }
}
