//! Budgets for input and for output.

use preflight::quota::{Error, Reason, Request};

use super::*;

const SPLIT: &str = "input_tokens = 1000\noutput_tokens = 200\nwindow = '30d'";

fn free(machine: &Machine) -> [i64; 2] {
    let status = status(machine);
    ["input_tokens", "output_tokens"].map(|budget| status[budget]["available"].as_i64().unwrap())
}

#[test]
fn run_settles_input_and_output_apart() {
    let usage = r#"{"type":"result","usage":{"input_tokens":20,"cache_read_input_tokens":500,"output_tokens":4}}"#;
    for (count_cached, expected) in [(true, [480, 196]), (false, [980, 196])] {
        let machine = machine(&format!("{SPLIT}\ncount_cached = {count_cached}"));
        machine.write("usage", usage);
        quota(&machine, "run q --tokens 900 -- preflight quota run q --max-wait 0s -- true").expect(124);
        quota(&machine, "reset q").expect(0);
        quota(&machine, "run q -- preflight quota run q -- cat usage").expect(0);
        assert_eq!(free(&machine), expected);
    }
}

#[test]
fn a_call_that_does_not_tell_them_apart_pays_both() {
    for (script, expected) in [
        ("preflight quota run q --tokens 150 -- true", [850, 50]),
        ("preflight quota run q -- true", [750, 150]),
        ("preflight quota settle q $(preflight quota acquire q --pid $$) --tokens 30", [970, 170]),
    ] {
        let machine = machine(SPLIT);
        machine.sh(script).expect(0);
        assert_eq!(free(&machine), expected, "{script}");
    }
}

#[test]
fn acquire_and_settle_take_them_apart_and_status_shows_them() {
    let machine = machine(SPLIT);
    let lease = quota(&machine, "acquire q --input-tokens 600 --output-tokens 150").expect(0).stdout;
    assert_eq!(free(&machine), [400, 50]);
    let refused = quota(&machine, "acquire q --input-tokens 1 --output-tokens 60 --max-wait 0s").expect(124);
    assert!(refused.stderr.contains("needs 60 output tokens and 50 are free"), "{refused:?}");
    for wrong in ["--input-tokens 1", "--output-tokens 1", "--tokens 2 --input-tokens 1 --output-tokens 1"] {
        quota(&machine, &format!("settle q {} {wrong}", lease.trim())).expect(2);
    }
    quota(&machine, &format!("settle q {} --input-tokens 700 --output-tokens 20", lease.trim())).expect(0);
    insta::assert_snapshot!(quota(&machine, "status").expect(0).stdout, @r"
    quota q
      input     300 of 1000 free, refilled in 30d
      output    180 of 200 free, refilled in 30d
      estimate  720 tokens
    ");
}

#[test]
fn the_library_takes_them_apart() {
    let machine = Machine::new();
    let library = library::builder(&machine).input_tokens(1000).window(library::AGES).open().unwrap();
    library.acquire(Request::split(900, 5000)).unwrap().settle_split(600, 9000).unwrap();
    let Err(Error::TimedOut { wait, .. }) = library.acquire(Request::tokens(500).max_wait(Duration::ZERO)) else {
        panic!()
    };
    assert_eq!(wait.reason, Reason::InputTokens { needed: 500, available: 400 });
    assert!(library::builder(&machine).input_tokens(1).output_tokens(0).open().is_err());
}
