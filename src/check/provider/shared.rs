//! Runs that start together ask a provider once, so that a sweep does not spend its rate limit on checks.
//!
//! The first run takes a lock and asks. Each of the others waits for the lock, and reads the answer from its file.

use std::{fs::File, io::Write, path::Path, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{answer::Answer, exchange::TIMEOUT};
use crate::{
    Result,
    check::Context,
    host::{
        fs,
        http::HttpError,
        process::Process,
        stored::{self, Stored},
    },
    text,
};

const SCHEMA: u32 = 1;
/// No answer is used for longer than this.
const MAX_AGE: Duration = Duration::from_secs(10);
/// The kernel rounds down the time at which a process started.
const CLOCK_TICK: Duration = Duration::from_millis(10);

type Outcome = Result<Answer, HttpError>;

#[derive(Serialize, Deserialize)]
struct Record {
    received: Timestamp,
    /// The pid and start time of the run that asked.
    run: Option<(i32, u64)>,
    outcome: Outcome,
}

impl Record {
    /// Any answer that came after this run began is as fresh as its own would be. An earlier one counts only if it is
    /// good and its run is still going, so a run that follows another always asks again.
    fn is_usable(&self) -> bool {
        let Ok(age) = Duration::try_from(Timestamp::now().duration_since(self.received)) else { return false };
        let is_newer = Process::current().is_some_and(|worker| age + CLOCK_TICK < worker.age());
        let is_going =
            |(pid, started)| Process::find(pid).is_some_and(|run| run.started == started && run.is_running());
        let is_good = self.outcome.as_ref().is_ok_and(Answer::is_as_expected);
        age < MAX_AGE && (is_newer || is_good && self.run.is_some_and(is_going))
    }
}

/// Returns a parallel run's answer to the request with this fingerprint, or else asks. Where the state directory cannot
/// be used, each run asks for itself.
pub fn answer(cx: &Context, fingerprint: &str, ask: impl FnOnce() -> Outcome) -> Outcome {
    let dir = cx.state.join("providers");
    let path = dir.join(file_name(cx, fingerprint));
    let Ok(Some(mut file)) = lock(cx, &dir, &path) else { return ask() };
    if let Ok(Stored::Whole(record)) = stored::read_state::<Record>(&path, SCHEMA)
        && record.is_usable()
    {
        return record.outcome;
    }
    let outcome = ask();
    let run = Process::current().and_then(|worker| Process::find(worker.parent)).map(|run| (run.pid, run.started));
    let record = Record { received: Timestamp::now(), run, outcome };
    // A record that is cut short is only asked for again.
    let write = || file.set_len(0).and_then(|()| file.write_all(&stored::encode(&record, SCHEMA)));
    let _ = fs::attempt("write", "a write", &path, write);
    drop(file);
    remove_old(&dir);
    record.outcome
}

/// The same request may fare otherwise from another user, network or machine. The boot's random id also keeps a copy of
/// the directory from confirming a guess at a key.
fn file_name(cx: &Context, fingerprint: &str) -> String {
    let network = Process::current().and_then(|worker| worker.link("ns/net"));
    let boot = procfs::sys::kernel::random::boot_id().ok();
    text::sha256(format!("{fingerprint} {} {network:?} {boot:?}", cx.launch.user.name).as_bytes())
}

fn lock(cx: &Context, dir: &Path, path: &Path) -> Result<Option<File>> {
    stored::require_trusted(&cx.state)?;
    fs::create_private_dir(dir)?;
    fs::lock(path, 2 * TIMEOUT)
}

fn remove_old(dir: &Path) {
    for path in fs::list(dir).unwrap_or_default() {
        let age = fs::stat(&path).ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        if age.is_some_and(|age| age > Duration::from_secs(3600)) {
            let _ = fs::remove(&path);
        }
    }
}
