//! `preflight quota`, and the library behind it.

mod agents;
mod costs;
mod damage;
mod formats;
mod harnesses;
mod leases;
mod library;
mod redis;
mod run;
mod split;

use std::{
    os::unix::process::CommandExt,
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use serde_json::Value;

use crate::support::{Machine, Ran, binary, eventually, process::Process};

const SOON: Duration = Duration::from_secs(30);
const STATE: &str = "~/.local/state/preflight/quota/q.json";

/// A machine whose profile declares the quota `q`.
fn machine(settings: &str) -> Machine {
    let mut machine = Machine::new();
    machine.profile(&format!("[quota.q]\n{settings}\n"));
    machine
}

/// `preflight quota`, with arguments that hold no spaces.
fn quota(machine: &Machine, arguments: &str) -> Ran {
    Ran::of(machine.command(binary()).arg("quota").args(arguments.split(' ')))
}

fn status(machine: &Machine) -> Value {
    quota(machine, "status q --format json").expect(0).json()["quotas"][0].take()
}

/// What the check makes of the machine.
fn checked(machine: &Machine) -> String {
    machine.preflight(&["check", "--only", "quota.state", "--format", "json"]).status_of("quota.state")
}

fn available(machine: &Machine) -> i64 {
    status(machine)["tokens"]["available"].as_i64().unwrap()
}

#[track_caller]
fn await_calls(machine: &Machine, holders: usize, waiters: usize) {
    let count = |status: Value| ["holders", "queue"].map(|list| status[list].as_array().unwrap().len());
    assert!(eventually(SOON, || count(status(machine)) == [holders, waiters]), "{:#}", status(machine));
}

/// A process in a group of its own, which is killed with the test.
struct Job(Child);

impl Job {
    fn start(machine: &Machine, script: &str) -> Self {
        Self(machine.command("/bin/sh").args(["-ec", script]).process_group(0).stdout(Stdio::null()).spawn().unwrap())
    }

    /// `quota run` of a shell script.
    fn call(machine: &Machine, script: &str) -> Self {
        Self::start(machine, &format!("exec preflight quota run q -- sh -c '{script}' 2>>stderr"))
    }

    fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    /// As the terminal does with Ctrl-Z.
    fn signal_group(&self, signal: Signal) {
        killpg(Pid::from_raw(self.pid()), signal).unwrap();
    }

    /// The second process of a `quota` command.
    fn supervisor(&self) -> i32 {
        Process::all().find(|process| process.parent == self.pid()).unwrap().pid
    }

    #[track_caller]
    fn finish(&mut self) -> Option<i32> {
        assert!(eventually(SOON * 4, || self.0.try_wait().unwrap().is_some()));
        self.0.wait().unwrap().code()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            let _ = killpg(Pid::from_raw(self.pid()), Signal::SIGKILL);
            let _ = self.0.wait();
        }
    }
}

/// 64 processes share three slots, and some are killed while they wait or run.
fn crowd(machine: &Machine) {
    use std::{collections::BTreeSet, io::Write};
    let mut log = std::fs::File::options().append(true).open(machine.write("log", "")).unwrap();
    let script = |n| format!("echo + {n} >>log; sleep 0.1; echo - {n} >>log");
    let mut jobs: Vec<_> = (0..64).map(|n| Job::call(machine, &script(n))).collect();
    let (mut rng, mut killed) = (fastrand::Rng::with_seed(4), BTreeSet::new());
    for round in 0..16 {
        std::thread::sleep(Duration::from_millis(rng.u64(..100)));
        let latest = machine.read("log").lines().rev().find_map(|line| line.strip_prefix("+ ")?.parse().ok());
        let victim = latest.filter(|_| round % 2 == 0).unwrap_or_else(|| rng.usize(..64));
        log.write_all(format!("- {victim}\n").as_bytes()).unwrap();
        jobs[victim].signal(Signal::SIGKILL);
        killed.insert(victim);
    }
    for (n, job) in jobs.iter_mut().enumerate() {
        assert!(job.finish() == Some(0) || killed.contains(&n), "{}", machine.read("stderr"));
    }

    let log = machine.read("log");
    let (mut started, mut ended, mut peak) = (BTreeSet::new(), BTreeSet::new(), 0);
    for (sign, n) in log.lines().map(|line| line.split_at(2)) {
        if sign == "+ " { &mut started } else { &mut ended }.insert(n);
        peak = peak.max(started.difference(&ended).count());
    }
    assert_eq!((peak, ended.len()), (3, 64), "{log}");
    assert!(!machine.read("stderr").contains("rebuilt"));
    await_calls(machine, 0, 0);
}

/// A call of 1.4M tokens against 120k a window, with the window cut to a second.
fn oversized_call(machine: &Machine) {
    machine.write("large", r#"{"type":"turn.completed","usage":{"input_tokens":1390000,"output_tokens":10000}}"#);
    let started = Instant::now();
    let stderr = quota(machine, "run q --tokens 1400000 --max-wait 0s -- cat large").expect(0).stderr;
    assert!(stderr.lines().count() == 1 && stderr.contains("of debt were forgiven"), "{stderr}");
    quota(machine, "run q -- cat large").expect(0);
    for _ in 0..4 {
        quota(machine, "run q --tokens 60000 -- true").expect(0);
    }
    // Each large call leaves two budgets owing, and the others two more: all but one must have been refilled.
    assert!(started.elapsed() >= Duration::from_secs(4));
}

#[test]
fn sixty_four_processes_share_the_local_store() {
    crowd(&machine("concurrency = 3"));
}

#[test]
fn an_oversized_call_stalls_nobody_and_limiting_goes_on() {
    oversized_call(&machine("tokens = 120000\nwindow = '1s'\nconcurrency = 1"));
}

#[test]
fn a_wait_is_explained_and_ends_at_its_deadline() {
    let machine = machine("tokens = 120000\nwindow = '1m'");
    quota(&machine, "run q --tokens 1400000 -- true").expect(0);
    let figures = regex::Regex::new(r"\d+ in debt|[\d.]+(ms|s|m\d*s?)\b").unwrap();
    for verb in ["run q --tokens 9 --max-wait 2s -- touch ran", "acquire q --tokens 9 --max-wait 2s"] {
        let refused = quota(&machine, verb).expect(124);
        let rounded = figures.replace_all(&refused.stderr, "…");
        insta::allow_duplicates!(insta::assert_snapshot!(rounded, @r"
        quota q: waiting about … (at most …): the call needs 9 tokens and the budget is …
        error: quota q: gave up after …: the call needs 9 tokens and the budget is …; it would take about … more
        hint: raise --max-wait, or see who has the quota: preflight quota status q
        "));
    }
    assert!(!machine.path("ran").exists());
    quota(&machine, "reset q").expect(0);
    assert_eq!(available(&machine), 120_000);
}

#[test]
fn waiters_go_in_order_of_arrival_and_status_lists_them() {
    let machine = machine("concurrency = 1\ntokens = 1000\nrequests = 100\nwindow = '30d'\nestimate = 50");
    let first = quota(&machine, "acquire q --tokens 400").expect(0).stdout;
    let mut jobs = Vec::new();
    for n in 1..=4 {
        jobs.push(Job::call(&machine, &format!("echo {n} >>order")));
        await_calls(&machine, 1, n);
    }
    let shown = quota(&machine, "status").expect(0).stdout;
    insta::assert_snapshot!(regex::Regex::new(r"\w{13}  pid \d+|for .*").unwrap().replace_all(&shown, "…"), @r"
    quota q
      tokens    600 of 1000 free, refilled in 30d
      requests  99 of 100 free, refilled in 30d
      slots     0 of 1 free
      estimate  50 tokens
      running   …, 400 tokens, …
      waiting   …, 50 tokens, …
      waiting   …, 50 tokens, …
      waiting   …, 50 tokens, …
      waiting   …, 50 tokens, …
    ");
    quota(&machine, &format!("settle q {} --tokens 0", first.trim())).expect(0);
    jobs.iter_mut().for_each(|job| assert_eq!(job.finish(), Some(0)));
    assert_eq!(machine.read("order"), "1\n2\n3\n4\n");
}

#[test]
fn a_reported_429_holds_everyone_back() {
    let machine = machine("concurrency = 9");
    let time = jiff::Timestamp::now() + Duration::from_secs(900);
    let date = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&time).unwrap();
    for (header, seconds) in
        [("600", 600.0), ("20m", 1200.0), (&date, 900.0), (&time.to_string(), 900.0), ("1e9", 3600.0)]
    {
        quota(&machine, "reset q").expect(0);
        let lease = quota(&machine, "acquire q").expect(0).stdout;
        machine.preflight(&["quota", "settle", "q", &lease, "--retry-after", header]).expect(0);
        assert!((seconds - 120.0..=seconds).contains(&status(&machine)["hold"].as_f64().unwrap()), "{header}");
        quota(&machine, "run q --max-wait 0s -- true").expect(124);
    }
    quota(&machine, "hold q --retry-after soon").expect(2);
}

#[test]
fn bad_settings_and_arguments_are_refused() {
    for (settings, cause) in [
        ("", "at least one of"),
        ("tokens = 0", "nonzero"),
        ("tokens = -5", "nonzero"),
        ("tokens = 5\nwindow = '0s'", "`window`"),
        ("tokens = 5\nmax_debt = '1s'", "`max_debt`"),
        ("tokens = 5\nstore = 'http://127.0.0.1'", "`store`"),
        ("tokens = 5\nstore = 'redis://:hunter2@127.0.0.1:1'", "cannot hold a password"),
        ("tokens = 5\nstore = 'redis://127.0.0.1:1'\npassword = 'hunter2'", "[secrets]"),
        ("tokens = 5\n[quota.'../up']\ntokens = 5", "name"),
    ] {
        let stderr = quota(&machine(settings), "run q -- true").expect(125).stderr;
        assert!(stderr.contains(cause) && !stderr.contains("hunter2"), "{stderr}");
    }
    let machine = machine("tokens = 5");
    for arguments in ["status other", "acquire q --tokens=-1", "acquire q --tokens 99999999999999999999", "settle q 12"]
    {
        quota(&machine, arguments).expect(2);
    }
    quota(&machine, "run q --tokens 0 --max-wait 0s -- true").expect(0);
    quota(&machine, &format!("run q --tokens {} --max-wait 0s -- true", u64::MAX)).expect(0);
    assert!(available(&machine) >= -5);
}
