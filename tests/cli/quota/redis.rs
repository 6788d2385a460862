//! The shared store, on a real server.

use std::net::TcpListener;

use ::redis::Commands;
use preflight::quota::{Quota, Request};

use super::*;
use crate::support::{process::Process, throwaway};

const KEY: &str = "preflight:quota:{q}";
/// Each test has a network of its own.
const URL: &str = "redis://127.0.0.1:6379";

fn serve(machine: &Machine, options: &str) -> Job {
    machine.link(&which::which("redis-server").unwrap());
    let server = Job::start(machine, &format!("exec redis-server --bind 127.0.0.1 --save '' {options}"));
    assert!(eventually(SOON, || std::net::TcpStream::connect("127.0.0.1:6379").is_ok()));
    server
}

fn with_redis(settings: &str, test: impl FnOnce(&Machine, Job)) {
    throwaway(|| {
        let machine = machine(&format!("store = '{URL}'\n{settings}"));
        test(&machine, serve(&machine, ""));
        assert!(!machine.path(STATE).exists());
    });
}

fn connect() -> ::redis::Connection {
    ::redis::Client::open(URL).unwrap().get_connection().unwrap()
}

#[test]
#[ignore = "needs root and redis-server"]
fn sixty_four_processes_share_it() {
    with_redis("concurrency = 3\nlease = '3s'", |machine, _server| crowd(machine));
}

#[test]
#[ignore = "needs root and redis-server"]
fn an_oversized_call_stalls_nobody() {
    with_redis("tokens = 120000\nwindow = '1s'\nconcurrency = 1", |machine, _server| oversized_call(machine));
}

#[test]
#[ignore = "needs root and redis-server"]
fn nested_calls_pay_once() {
    with_redis("tokens = 1000\nwindow = '30d'", |machine, _server| costs::nested_calls_pay_once(machine));
}

#[test]
#[ignore = "needs root and redis-server"]
fn threads_share_it_and_the_log_stays_short() {
    with_redis("concurrency = 2", |_, _server| {
        let builder = Quota::builder("q").store(URL).concurrency(2).tokens(1000).window(library::AGES);
        let quota = builder.on_notice(|_| {}).open().unwrap();
        library::threads_share(&quota);
        assert!(connect().strlen::<_, usize>(KEY).unwrap() < 64 << 10);
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn no_settlement_is_lost_with_a_connection() {
    with_redis("tokens = 1000\nwindow = '9y'", |machine, _server| {
        let mut kill = ::redis::cmd("CLIENT");
        let (kill, mut other) = (kill.arg(&["KILL", "TYPE", "normal"]), connect());
        let quota = Quota::builder("q").store(URL).tokens(1000).window(library::AGES).concurrency(1).open().unwrap();
        for _ in 0..20 {
            let permit = quota.acquire(Request::tokens(500).max_wait(Duration::ZERO)).unwrap();
            kill.exec(&mut other).unwrap();
            permit.settle(10).unwrap();
        }
        drop(quota);
        assert_eq!(available(machine), 800);
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn leases_are_renewed_and_expire() {
    with_redis("concurrency = 2\nlease = '2s'", |machine, _server| {
        let nested = "exec preflight quota run q -- sleep 600";
        let jobs = [
            Job::call(machine, nested),
            Job::start(machine, "lease=$(preflight quota acquire q --pid $$); exec sleep 600"),
        ];
        await_calls(machine, 3, 0);
        quota(machine, "run q --max-wait 5s -- true").expect(124);
        drop(jobs);
        await_calls(machine, 0, 0);

        let lease = quota(machine, "acquire q").expect(0).stdout;
        quota(machine, &format!("settle q {}", lease.trim())).expect(0);
        let is_keeper = |process: Process| process.name == "preflight" && process.is_running();
        assert!(eventually(SOON, || !Process::all().any(is_keeper)));
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn unusable_state_is_set_aside_and_newer_state_left_alone() {
    with_redis("tokens = 1000\nwindow = '30d'", |machine, _server| {
        let (mut redis, spend) = (connect(), "run q --tokens 1000 --max-wait 0s -- true");
        assert_eq!(quota(machine, spend).expect(0).stderr, "");
        let log: Vec<u8> = redis.get(KEY).unwrap();
        assert_eq!((checked(machine).as_str(), redis.get(KEY).unwrap()), ("pass", log.clone()));
        // With one more record: a hold of no time.
        let stamped = |ahead: u64| {
            let time = jiff::Timestamp::now() + Duration::from_secs(ahead);
            [&log, format!("{} \x03\x00", time.as_microsecond()).as_bytes()].concat()
        };
        let first_record = log.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        for spoilt in [&log[..10], &log[..40], &log[..first_record + 9], b"garbage", &stamped(86_400)] {
            redis.set::<_, _, ()>(KEY, spoilt).unwrap();
            assert_eq!(checked(machine), "warn", "{spoilt:?}");
            assert!(quota(machine, "status q").expect(0).stderr.contains("the next call"));
            let stderr = quota(machine, spend).expect(0).stderr;
            assert!(stderr.lines().count() == 1 && stderr.contains("set aside"), "{stderr}");
            assert!(redis.get::<_, Vec<u8>>(format!("{KEY}:damaged")).unwrap().starts_with(spoilt));
            quota(machine, spend).expect(124);
        }
        // As if the server's clock had stepped back a little.
        redis.set::<_, _, ()>(KEY, stamped(30)).unwrap();
        quota(machine, spend).expect(124);

        let newer = "{\"schema\":99}\nanything";
        redis.set::<_, _, ()>(KEY, newer).unwrap();
        assert!(quota(machine, spend).expect(125).stderr.contains("newer preflight"));
        quota(machine, "reset q").expect(2);
        assert_eq!(redis.get::<_, String>(KEY).unwrap(), newer);
    });
}

/// A call that uses 300 tokens and ends when told to, and one behind it that fails if it is let in too soon.
fn holder_and_waiter(machine: &Machine) -> (Job, Job) {
    machine.write("usage", r#"{"type":"turn.completed","usage":{"input_tokens":300}}"#);
    let holder = Job::call(machine, "until [ -e go ]; do sleep 0.1; done; cat usage; touch ended");
    await_calls(machine, 1, 0);
    let waiter = Job::call(machine, "cat usage; test -e ended");
    await_calls(machine, 1, 1);
    (holder, waiter)
}

fn await_said(machine: &Machine, words: &str) {
    assert!(eventually(SOON, || machine.read("stderr").contains(words)), "{}", machine.read("stderr"));
}

const ONE_SLOT: &str = "concurrency = 1\ntokens = 1000\nwindow = '9y'\nlease = '4s'";

#[test]
#[ignore = "needs root and redis-server"]
fn calls_ride_out_a_pause_that_is_longer_than_a_lease() {
    with_redis(ONE_SLOT, |machine, server| {
        let (mut holder, mut waiter) = holder_and_waiter(machine);
        server.signal(Signal::SIGSTOP);
        assert!(quota(machine, "run q --max-wait 6s -- touch ran").expect(125).stderr.contains("does not answer"));
        await_said(machine, "does not answer");
        server.signal(Signal::SIGCONT);
        await_calls(machine, 1, 1);
        machine.write("go", "");
        assert_eq!([holder.finish(), waiter.finish()], [Some(0); 2]);
        assert_eq!(available(machine), 400);
        assert!(!machine.path("ran").exists());
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn calls_ride_out_a_restart_that_loses_the_data() {
    with_redis(ONE_SLOT, |machine, server| {
        let (mut holder, mut waiter) = holder_and_waiter(machine);
        drop(server);
        assert_eq!(checked(machine), "fail");
        assert!(quota(machine, "run q --max-wait 1s -- touch ran").expect(125).stderr.contains("refused"));
        let mut latecomer = Job::start(machine, "exec preflight quota run q --tokens 0 -- test -e ended 2>late");
        assert!(eventually(SOON, || machine.path("late").exists() && machine.read("late").contains("waiting")));
        let _server = serve(machine, "");
        await_said(machine, "had lost lease");
        await_calls(machine, 1, 2);
        machine.write("go", "");
        assert_eq!([holder.finish(), waiter.finish(), latecomer.finish()], [Some(0); 3]);
        assert_eq!(available(machine), 400);
        assert!(!machine.path("ran").exists());
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn a_call_that_ends_while_the_server_is_away_still_pays() {
    with_redis(ONE_SLOT, |machine, server| {
        let (mut holder, waiter) = holder_and_waiter(machine);
        drop(waiter);
        drop(server);
        machine.write("go", "");
        assert!(eventually(SOON, || machine.path("ended").exists()));
        let _server = serve(machine, "");
        assert_eq!(holder.finish(), Some(0));
        assert_eq!(available(machine), 700);
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn the_next_caller_hears_of_a_holder_that_died_unmetered() {
    with_redis(ONE_SLOT, |machine, _server| {
        machine.sh("preflight quota acquire q --pid $$; true").expect(0);
        assert!(quota(machine, "run q --tokens 0 -- true").expect(0).stderr.contains("250 tokens were charged"));
        assert_eq!(available(machine), 750);
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn a_reset_is_not_taken_for_a_loss() {
    with_redis(ONE_SLOT, |machine, _server| {
        let _holder = Job::call(machine, "exec sleep 600");
        await_calls(machine, 1, 0);
        quota(machine, "reset q").expect(0);
        await_said(machine, "holds no slot");
        assert!(quota(machine, "run q --max-wait 0s -- true").expect(0).stderr.contains("250 tokens were charged"));
    });
}

/// Puts the log of the fixture `dir` in Redis, and checks that it is read whole and then upgraded by a write. Returns
/// the status that was printed when it was made.
fn open_stored_log(machine: &Machine, dir: &str) -> Value {
    // Its times are moved up to the present, or its leases would have lapsed long ago.
    let log = formats::fixture(&format!("{dir}/q.log"));
    let times = regex::bytes::Regex::new(r"(?-u)(\d{16}) ").unwrap();
    let time_of = |found: &regex::bytes::Captures| str::from_utf8(&found[1]).unwrap().parse::<i64>().unwrap();
    let shift = jiff::Timestamp::now().as_microsecond() - time_of(&times.captures_iter(&log).last().unwrap());
    let log = times.replace_all(&log, |found: &regex::bytes::Captures| format!("{} ", time_of(found) + shift));
    connect().set::<_, _, ()>(KEY, &log[..]).unwrap();

    let then = formats::assert_status_as_in(machine, dir);
    checked(machine);
    assert_eq!(connect().get::<_, Vec<u8>>(KEY).unwrap(), &log[..]);

    quota(machine, "hold q --retry-after 0").expect(0);
    assert_eq!(first_line()["schema"], 3);
    then
}

fn first_line() -> Value {
    let log: Vec<u8> = connect().get(KEY).unwrap();
    serde_json::from_slice(log.split(|byte| *byte == b'\n').next().unwrap()).unwrap()
}

/// The fixture is a log that 0.1.0 wrote, and the status that it then printed. Its calls of unknown size ran side by
/// side and for nothing, which today's rule would not have allowed.
#[test]
#[ignore = "needs root and redis-server"]
fn a_log_of_format_1_opens_whole() {
    with_redis("tokens = 1000\nrequests = 100\nconcurrency = 4\nwindow = '1000h'", |machine, _server| {
        let then = open_stored_log(machine, "stored-1-redis");
        assert_eq!(first_line()["state"]["queue"][0]["call"]["holder"]["pid"], then["queue"][0]["pid"]);
        quota(machine, &format!("settle q {} --tokens 100", then["holders"][0]["lease"].as_str().unwrap())).expect(0);
        assert_eq!(available(machine), -600);
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn a_log_of_format_2_opens_whole() {
    with_redis(&formats::settings(2), |machine, _server| {
        let then = open_stored_log(machine, "stored-2-redis");
        let state = first_line()["state"].take();
        assert_eq!(state["queue"][0]["call"]["tokens"], then["queue"][0]["tokens"]);
        assert_eq!(state["leases"][0]["paid_inside"][0]["tokens"], 40);
        formats::assert_first_lease_settles(machine, &then);
    });
}

#[test]
#[ignore = "needs root and redis-server"]
fn a_log_of_format_3_opens_whole() {
    with_redis(&formats::settings(3), |machine, _server| {
        let then = open_stored_log(machine, "stored-3-redis");
        formats::assert_first_lease_settles(machine, &then);
    });
}

#[test]
#[ignore = "needs root, redis-server and openssl"]
fn tls_and_a_password_from_a_secret() {
    throwaway(|| {
        let mut machine = Machine::new();
        machine.link(&which::which("openssl").unwrap());
        let certificates = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            $new -subj /CN=ca -keyout ca.key -out ~/ca.pem
            $new -subj /CN=redis -keyout key.pem -out cert.pem -CA ~/ca.pem -CAkey ca.key \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        machine.sh(certificates).expect(0);
        let tls = "--port 0 --tls-port 6379 --tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no";
        let _server = serve(&machine, &format!("{tls} --requirepass 'p@ss/word 1'"));
        let profile =
            "secrets.PASS.env = 'GIVEN'\n[quota.q]\nconcurrency = 1\nstore = 'rediss://127.0.0.1'\npassword = 'PASS'";
        let refused = |machine: &Machine, cause| {
            let stderr = quota(machine, "run q -- true").expect(125).stderr;
            assert!(stderr.contains(cause) && !stderr.contains("p@ss"), "{stderr}");
        };

        machine.profile(&format!("{profile}\nca = '~/ca.pem'"));
        refused(&machine, "has no value");
        machine.write("~/.config/preflight/secrets/PASS", "p@ss/word 1\n");
        quota(&machine, "run q -- true").expect(0);
        machine.set("GIVEN", "p@ss/word 2");
        refused(&machine, "check the secret");
        machine.set("GIVEN", "p@ss/word 1");
        quota(&machine, "run q -- true").expect(0);
        machine.profile(profile);
        refused(&machine, "certificate");
    });
}

#[test]
fn without_its_server_nothing_runs() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let machine = machine(&format!("concurrency = 1\nstore = 'redis://{}'", silent.local_addr().unwrap()));
    assert!(quota(&machine, "run q --offline -- touch ran").expect(125).stderr.contains("--offline"));
    assert!(quota(&machine, "run q --max-wait 1s -- touch ran").expect(125).stderr.contains("does not answer"));
    assert!(!machine.path("ran").exists());
}

#[test]
#[ignore = "needs root and redis-server"]
fn the_check_and_a_call_agree_on_an_acl() {
    const NEEDED: &str = "~preflight:quota:* +evalsha +script|load +time +get +getrange +set +append";
    assert!(include_str!("../../../docs/quota.md").contains(NEEDED.split_once(' ').unwrap().1));
    with_redis("concurrency = 1", |machine, _server| {
        let mut admin = connect();
        ::redis::cmd("ACL").arg(&["SETUSER", "admin", "on", "nopass", "~*", "+@all"]).exec(&mut admin).unwrap();
        ::redis::cmd("AUTH").arg(&["admin", "any"]).exec(&mut admin).unwrap();
        for denied in ["", "-time", "-script", "-evalsha", "-getrange", "-append", "-set"] {
            let rules = format!("SETUSER default resetkeys -@all {NEEDED} {denied}");
            ::redis::cmd("ACL").arg(rules.split_whitespace().collect::<Vec<_>>()).exec(&mut admin).unwrap();
            ::redis::pipe().cmd("SCRIPT").arg("FLUSH").cmd("FLUSHALL").exec(&mut admin).unwrap();
            let call = quota(machine, "run q -- true");
            let check = machine.preflight(&["--only", "quota.state"]);
            if denied.is_empty() {
                assert_eq!((call.status, check.status), (0, 0), "{call:?} {check:?}");
            } else {
                assert!(call.expect(125).stderr.contains(NEEDED), "{denied}");
                assert!(check.expect(1).stdout.contains("+getrange"), "{denied}");
            }
        }
    });
}
