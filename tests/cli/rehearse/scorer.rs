//! `[scorer]`.

use std::time::Duration;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{assert_all_pass, assert_problems, rehearse};
use crate::support::{Machine, eventually};

const PROFILE: &str = r#"
run.prompts = ["tickets/*.md"]
[scorer]
baseline = "./grade.sh base"
reference = "./grade.sh fixed"
alternatives = ["./grade.sh reworded"]
verdict = { file = "result.json", pointer = "/oracle_pass" }
"#;
const SOUND: &str = r#"[ $1 = base ] && pass=false || pass=true; echo "{\"oracle_pass\": $pass}" >result.json"#;

fn grading(script: &str) -> Machine {
    let mut machine = Machine::new();
    machine.profile(PROFILE);
    machine.executable("grade.sh", &format!("#!/bin/sh\n{script}\n"));
    machine
}

#[test]
fn a_sound_scorer_passes_and_a_real_verdict_is_kept() {
    let machine = grading(SOUND);
    assert_all_pass(&rehearse(&machine, &[]));
    assert!(!machine.path("result.json").exists());
    machine.write("result.json", "of a real run");
    assert_all_pass(&rehearse(&machine, &[]));
    assert_eq!(machine.read("result.json"), "of a real run");
}

#[test]
fn each_fault_of_a_scorer_is_one_failure() {
    for (script, wanted) in [
        (format!("{SOUND}; $pass"), &["fail scorer.exit-code baseline"][..]),
        (format!("set -e; [ $1 != base ]; {SOUND}"), &["fail scorer.exit-code baseline"]),
        (format!("[ $1 = reworded ] && exit; {SOUND}"), &["fail scorer.exit-code alternative 1"]),
        (format!("{SOUND}; [ $1 != fixed ] || echo '{{}}' >result.json"), &["fail scorer.exit-code reference"]),
        (format!("{SOUND}; [ $1 != fixed ] || kill -9 $$"), &["fail scorer.exit-code reference"]),
        (format!("set -- fixed; {SOUND}"), &["fail scorer.oracle baseline"]),
        (format!("set -- base; {SOUND}"), &["fail scorer.oracle reference"]),
        (format!("[ $1 = fixed ] || set -- base; {SOUND}"), &["fail scorer.oracle alternative 1"]),
        (format!("{SOUND}; exit\npip install -q pytest"), &["warn scorer.oracle grade.sh:3"]),
    ] {
        assert_problems(&rehearse(&grading(&script), &[]), wanted);
    }
}

#[test]
fn a_scorer_that_gives_zero_when_its_download_fails() {
    let machine = grading(&format!("pip install -q pytest || set -- base\n{SOUND}"));
    machine.program("pip", "echo 'No matching distribution found for pytest' >&2; exit 1");
    let ran = rehearse(&machine, &[]);
    assert_problems(&ran, &["fail scorer.oracle reference", "warn scorer.oracle grade.sh:2"]);
    assert!(super::message(&ran, "scorer.oracle").contains("No matching distribution"));
}

#[test]
fn a_demanded_phrase_only_warns_even_when_the_prompt_gives_it_away() {
    let mut machine = grading(&format!("{SOUND} # go test oracle_test.go"));
    let test = "\u{feff}package p\r\nif !strings.Contains(err.Error(), \"already checked out by\") {\r\n\tt.Fatal(\"no clear error\")";
    machine.write("oracle_test.go", test);
    assert_problems(&rehearse(&machine, &[]), &["warn scorer.oracle oracle_test.go:2"]);
    machine.write("tickets/9.md", "Say that it is *Already checked\r\nout* by another session.");
    let ran = rehearse(&machine, &[]);
    assert_problems(&ran, &["warn scorer.oracle oracle_test.go:2"]);
    assert!(super::message(&ran, "scorer.oracle").contains("tickets/9.md gives them away"));
    machine.profile(&format!("{PROFILE}tests = ['*_test.go']\nallowed_phrases = ['already checked out by']"));
    assert_all_pass(&rehearse(&machine, &[]));
}

#[test]
fn a_verdict_may_be_printed_or_missing_and_a_grade_has_a_deadline() {
    let mut machine = Machine::new();
    for (scorer, wanted) in [
        ("baseline = 'echo 0'\nreference = 'echo log; echo 1'\nverdict = {}", &[][..]),
        ("baseline = 'false'\nreference = 'true'", &["fail scorer.exit-code baseline"]),
        ("baseline = 'true'\nreference = 'true'", &["unknown scorer.oracle verdict"]),
        ("baseline = './absent.sh'", &["fail scorer.exit-code baseline"]),
        ("reference = 'sleep 600'\ntimeout = '200ms'", &["fail scorer.exit-code reference"]),
    ] {
        machine.profile(&format!("[scorer]\n{scorer}"));
        assert_problems(&rehearse(&machine, &[]), wanted);
    }
}

#[test]
fn a_scorer_that_cannot_be_run_is_refused() {
    let mut machine = Machine::new();
    machine.write("kept.json.before-rehearsal", "of a real run");
    for (scorer, words) in [
        ("alternatives = ['true']", "needs a `baseline` or a `reference`"),
        ("baseline = ' '", "cannot be empty"),
        ("baseline = 'true'\nverdict.pointer = 'outcome.pass'", "\"/outcome/pass\""),
        ("baseline = 'true'\nverdict.file = '.'", "not a regular file"),
        ("baseline = 'true'\nverdict.file = 'kept.json'", "unfinished rehearsal"),
        ("baseline = 'true'\ntests = ['absent/*']", "matches no file"),
    ] {
        machine.profile(&format!("[scorer]\n{scorer}"));
        let ran = machine.preflight(&["rehearse"]).expect(2);
        assert!(ran.stderr.contains(words), "{}", ran.stderr);
    }
}

#[test]
fn the_scorer_keeps_out_of_a_workspace_that_a_run_holds() {
    let machine = grading(&format!("touch graded; {SOUND}"));
    let script = "touch ~/held; until test -e ~/done; do sleep 0.05; done";
    let mut run = machine
        .command("preflight")
        .args(["run", "--only", "run.exclusive", "--timeout", "1m", "--", "sh", "-c", script])
        .spawn()
        .unwrap();
    assert!(eventually(Duration::from_secs(60), || machine.path("~/held").exists()));
    let ran = machine.preflight(&["rehearse"]);
    machine.write("~/done", "");
    run.wait().unwrap();
    assert!(ran.status == 2 && !machine.path("graded").exists(), "{ran:?}");
}

#[test]
fn a_real_verdict_outlasts_a_grader_that_cleans_up() {
    let machine = grading(&format!("rm -f result.json*; {SOUND}"));
    machine.write("result.json", "of a real run");
    assert_all_pass(&rehearse(&machine, &[]));
    assert_eq!(machine.read("result.json"), "of a real run");
}

/// The processes of a rehearsal whose reference has written its pass, and waits for `~/go`.
struct Midway {
    command: std::process::Child,
    worker: Pid,
    /// The process group of the grader and its shell.
    graders: Pid,
}

fn midway(earlier: Option<&str>) -> (Machine, Midway) {
    let machine = grading(&format!(
        "{SOUND}; [ $1 = fixed ] || exit 0\n\
         shell=$(cut -d' ' -f5 /proc/$$/stat); echo $shell $(cut -d' ' -f4 /proc/$shell/stat) >~/new; mv ~/new ~/ids\n\
         for _ in $(yes | head -n 1200); do [ -e ~/go ] || sleep 0.05; done; {SOUND}"
    ));
    if let Some(earlier) = earlier {
        machine.write("result.json", earlier);
    }
    let command = machine.command("preflight").args(["rehearse", "--only", "scorer"]).spawn().unwrap();
    assert!(eventually(Duration::from_secs(60), || machine.path("~/ids").exists()));
    let ids: Vec<i32> = machine.read("~/ids").split_whitespace().map(|id| id.parse().unwrap()).collect();
    (machine, Midway { command, worker: Pid::from_raw(ids[1]), graders: Pid::from_raw(-ids[0]) })
}

fn assert_put_back(machine: &Machine, earlier: Option<&str>) {
    let is_ready = || machine.preflight(&["check", "--only", "scorer.cache"]).status == 0;
    assert!(eventually(Duration::from_secs(60), is_ready));
    assert_eq!(std::fs::read_to_string(machine.path("result.json")).ok().as_deref(), earlier);
    assert!(!machine.path("result.json.before-rehearsal").exists());
}

#[test]
fn an_interrupted_rehearsal_leaves_the_verdict_as_it_was() {
    for earlier in [None, Some("of a real run")] {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let (machine, mut rehearsal) = midway(earlier);
            kill(Pid::from_raw(rehearsal.command.id() as i32), signal).unwrap();
            rehearsal.command.wait().unwrap();
            assert_put_back(&machine, earlier);
        }
    }
}

#[test]
fn a_grader_that_outlives_preflight_leaves_the_verdict_as_it_was() {
    for earlier in [None, Some("of a real run")] {
        let (machine, mut rehearsal) = midway(earlier);
        kill(rehearsal.worker, Signal::SIGKILL).unwrap();
        rehearsal.command.wait().unwrap();
        machine.preflight(&["run", "--only", "scorer.cache", "--", "true"]).expect(125);
        machine.write("~/go", "");
        assert_put_back(&machine, earlier);
    }
}

#[test]
fn after_every_process_was_killed_nothing_runs_until_the_verdict_is_put_back() {
    for earlier in [None, Some("of a real run")] {
        let (machine, mut rehearsal) = midway(earlier);
        kill(rehearsal.worker, Signal::SIGKILL).unwrap();
        kill(rehearsal.graders, Signal::SIGKILL).unwrap();
        rehearsal.command.wait().unwrap();
        machine.preflight(&["run", "--only", "scorer.cache", "--", "true"]).expect(125);
        let refusal = machine.preflight(&["rehearse", "--only", "scorer"]).expect(2).stderr;
        machine.sh(refusal.split_once("undo it: ").unwrap().1.lines().next().unwrap()).expect(0);
        assert_put_back(&machine, earlier);
    }
}
