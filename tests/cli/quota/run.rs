//! `quota run` stands between a command and its caller.

use super::*;

#[test]
fn passes_streams_and_status_through() {
    let machine = machine("concurrency = 1");
    let ran =
        machine.sh(r#"printf 'a\377b' | preflight quota run q -- sh -c 'cat; echo oops >&2; exit 7' >out || echo $?"#);
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("7\n", "oops\n"));
    assert_eq!(std::fs::read(machine.path("out")).unwrap(), b"a\xffb");
    let script = "preflight quota run q -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1
                  preflight quota run q -- head -c 3000000 /dev/zero | wc -c
                  preflight quota run q -- yes | head -n 1";
    assert_eq!(machine.sh(script).expect(0).stdout, "1\n2\n3\n3000000\ny\n");
    machine.preflight(&["quota", "run", "q", "--", "sh", "-c", "kill -9 $$"]).expect(137);
    machine.sh("preflight quota run q -- echo lost >/dev/full").expect(1);
}

#[test]
fn a_command_that_cannot_start_costs_no_tokens() {
    let machine = machine("tokens = 1000\nwindow = '30d'");
    quota(&machine, "run q --tokens 900 -- missing").expect(125);
    assert_eq!(available(&machine), 1000);
}

#[test]
fn passes_signals_on_even_while_its_reader_is_stuck() {
    let machine = machine("concurrency = 1");
    machine.link(&which::which("mkfifo").unwrap());
    machine
        .write("job", "trap 'touch poked' USR1; trap 'touch ended; kill $!; exit 9' TERM; yes & touch up; wait; wait");
    let mut job = Job::start(&machine, "mkfifo pipe; exec preflight quota run q -- sh job 1<>pipe 2>stderr");
    for (file, signal) in [("up", Signal::SIGUSR1), ("poked", Signal::SIGTERM)] {
        assert!(eventually(SOON, || machine.path(file).exists()), "{file}");
        job.signal(signal);
    }
    await_calls(&machine, 0, 0);
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish(), Some(9));
}

#[test]
fn a_signal_that_comes_while_it_settles_leaves_the_status_alone() {
    use nix::{fcntl, libc};
    let machine = machine("concurrency = 1");
    let mut job = Job::call(&machine, "echo output; touch up; until [ -e go ]; do sleep 0.05; done");
    assert!(eventually(SOON, || machine.path("up").exists()));
    let supervisor = job.supervisor();
    let lock = std::fs::File::options().write(true).open(machine.path(STATE).with_extension("lock")).unwrap();
    let mutex = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 1, l_pid: 0 };
    fcntl::fcntl(&lock, fcntl::FcntlArg::F_OFD_SETLKW(&mutex)).unwrap();
    machine.write("go", "");
    assert!(eventually(SOON, || Process::all().all(|process| process.parent != supervisor)));
    kill(Pid::from_raw(supervisor), Signal::SIGTERM).unwrap();
    drop(lock);
    assert_eq!(job.finish(), Some(0), "{}", machine.read("stderr"));
}

#[test]
fn settles_with_usage_that_a_stuck_reader_has_not_taken() {
    let machine = machine("tokens = 1000\nwindow = '30d'");
    machine.link(&which::which("mkfifo").unwrap());
    machine.write("output", r#"{"type":"turn.completed","usage":{"input_tokens":240,"output_tokens":60}}"#);
    // That is more than the reader's pipe holds, and less than it and the relay's do.
    machine.write("job", "yes | head -c 100000; cat output");
    let _job = Job::start(&machine, "mkfifo pipe; exec preflight quota run q --tokens 900 -- sh job 1<>pipe");
    assert!(eventually(SOON, || available(&machine) == 700), "{:#}", status(&machine));
}

#[test]
fn a_caller_that_blocks_sigchld_does_not_hang_it() {
    let machine = machine("concurrency = 1");
    let mut command = machine.command(binary());
    // SAFETY: it is a plain system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(nix::sys::signal::SigSet::from(Signal::SIGCHLD).thread_block()?)) };
    Ran::of(command.args(["quota", "run", "q", "--", "false"])).expect(1);
}

#[test]
fn a_process_left_behind_neither_holds_the_slot_nor_loses_its_output() {
    let machine = machine("concurrency = 1");
    machine.write("job", "(for _ in $(yes | head -n 600); do [ -e go ] || sleep 0.1; done; echo late) & echo early");
    machine.sh("preflight quota run q -- sh job >out").expect(0);
    await_calls(&machine, 0, 0);
    assert_eq!(machine.read("out"), "early\n");
    machine.write("go", "");
    assert!(eventually(SOON, || machine.read("out") == "early\nlate\n"));
}

#[test]
fn settles_with_the_usage_that_the_command_prints() {
    let codex = r#"{"type":"turn.completed","usage":{"input_tokens":240,"cached_input_tokens":40,"output_tokens":60}}"#;
    let claude = r#"{"type":"result","usage":{"input_tokens":20,"cache_read_input_tokens":500,"output_tokens":4}}"#;
    for (output, count_cached, used) in
        [(codex, true, 300), (codex, false, 260), (claude, true, 524), (claude, false, 24), ("Done.", true, 400)]
    {
        let machine = machine(&format!("tokens = 1000\nwindow = '30d'\ncount_cached = {count_cached}"));
        machine.write("output", output);
        assert_eq!(quota(&machine, "run q --tokens 400 -- cat output").expect(0).stdout, output);
        assert_eq!(available(&machine), 1000 - used, "{output}");
    }
}

#[test]
fn reports_an_agents_429() {
    let machine = machine("tokens = 1000");
    machine.write("output", r#"{"type":"turn.failed","error":{"message":"last status: 429 Too Many Requests"}}"#);
    quota(&machine, "run q -- cat output").expect(0);
    assert!(status(&machine)["hold"].as_f64() > Some(0.0));
}

#[test]
fn a_waiter_that_is_told_to_stop_or_is_killed_never_runs() {
    let machine = machine("concurrency = 1");
    let lease = quota(&machine, "acquire q").expect(0).stdout;
    for (signal, status) in [(Signal::SIGTERM, Some(143)), (Signal::SIGKILL, None)] {
        let mut waiter = Job::call(&machine, "touch ran");
        await_calls(&machine, 1, 1);
        waiter.signal(signal);
        assert_eq!(waiter.finish(), status);
        await_calls(&machine, 1, 0);
    }
    quota(&machine, &format!("settle q {}", lease.trim())).expect(0);
    quota(&machine, "run q -- true").expect(0);
    assert!(!machine.path("ran").exists());
}
