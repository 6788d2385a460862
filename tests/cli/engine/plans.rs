use std::{fs, os::unix::fs::MetadataExt};

use crate::support::{Machine, assert_same, eventually, process::Process, throwaway};

#[test]
fn a_plan_shows_all_that_apply_then_does() {
    let mut m = Machine::new();
    m.codex("# mine\n");
    m.profile("run.longest_turn = '1h'\nfiles.'~/a'.content = 'one'\n[mcp.lab]\ncommand = 'lab'\nenv.LOG = 'info'");
    let lines = |command| {
        let report = m.declared(&[command]).json();
        let diffs = report["hosts"][0]["files"].as_array().unwrap().iter().map(|file| file["diff"].as_str().unwrap());
        diffs.flat_map(str::lines).map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    let planned = lines("plan");
    assert!(planned.contains("+ mcp_servers.lab.tool_timeout_sec = 3600"), "{planned:?}");
    assert_eq!(lines("apply"), planned);
}

#[test]
fn declarations_that_disagree_are_refused_before_any_write() {
    for profile in [
        "files.'~/.codex/config.toml'.content = 'model = \"a\"'\ncodex.model = 'b'",
        "files.'~/.profile'.content = ''\nenv.A = 'b'",
        "files.'~/a'.content = 'one'\nfiles.'~/link/a'.content = 'two'",
        "files.'~/a'.content = 'one'\ndirs.'~/a' = {}",
        "files.'~/a'.content = 'one'\nfiles.'~/a/b'.content = 'two'",
    ] {
        let mut m = Machine::new();
        m.sh("ln -s . ~/link").expect(0);
        m.profile(&format!("files.'~/innocent'.content = ''\n{profile}"));
        let before = m.picture();
        m.declared(&["plan"]).expect(2);
        m.declared(&["apply"]).expect(2);
        assert_same(&before, &m.picture(), profile);
    }
}

#[test]
fn a_faults_fix_never_fights_the_profile() {
    let mut m = Machine::new();
    m.codex("");
    m.profile("run.longest_turn = '1h'\nfiles.'~/.codex/config.toml'.content = 'mcp_servers.lab.command = \"lab\"'");
    assert_eq!(m.declared(&["apply"]).expect(1).findings("mcp.tool-timeout")[0]["fix"]["grade"], "advice");
    assert_eq!(m.declared(&["apply"]).expect(1).json()["hosts"][0]["changed"], 0);
}

#[test]
fn a_file_that_does_not_parse_is_one_failure_and_is_never_written() {
    let mut m = Machine::new();
    m.codex("[mcp_servers.lab]\ncommand = 'lab'\nbroken");
    m.profile("codex.model = 'a'\nrun.longest_turn = '1h'\nmcp.other.command = 'other'");
    let before = m.picture();
    let ran = m.declared(&["apply", "--disposable"]).expect(1);
    assert_eq!([ran.status_of("agent.config"), ran.status_of("setting")], ["fail", "skip"]);
    assert_same(&before, &m.picture(), "in the apply");
}

#[test]
fn a_fix_that_fails_or_does_not_cure_is_tried_once_and_said_so() {
    let mut m = Machine::new();
    m.profile("commands.a = { check = 'false', fix = 'echo ran >>log' }\ncommands.b = { check = 'false', fix = 'echo no way >&2; exit 7', after = [] }");
    let findings = m.declared(&["apply"]).expect(1).findings("command");
    assert!(findings[0]["message"].as_str().unwrap().contains("did not cure"));
    assert!(findings[1]["message"].as_str().unwrap().contains("no way"));
    assert_eq!(m.read("log"), "ran\n");
}

#[test]
fn a_warning_is_fixed_only_when_asked_and_levels_move_it() {
    let mut m = Machine::new();
    m.codex("mcp_servers.lab = { command = 'lab', tool_timeout_sec = 0.5 }");
    let status = |m: &Machine, words: &[&str]| {
        m.preflight(&[words, &["--offline", "--format", "json"]].concat()).status_of("mcp.tool-timeout")
    };
    assert_eq!(status(&m, &["apply"]), "warn");
    assert_eq!(status(&m, &["--skip", "mcp"]), "absent");
    m.profile("checks.mcp = 'off'\nchecks.'mcp.tool-timeout' = 'fail'");
    assert_eq!(status(&m, &[]), "fail");
    m.profile("");
    assert_eq!(status(&m, &["apply", "--only", "mcp"]), "pass");
}

#[test]
fn a_projects_own_server_is_started_only_where_the_profile_names_the_folder() {
    let mut m = Machine::new();
    m.claude("{}");
    m.server("lab", "touch ran");
    m.write(".mcp.json", r#"{"mcpServers": {"lab": {"command": "lab"}}}"#);
    m.preflight(&["--offline"]);
    assert!(!m.path("ran").exists());
    m.profile("run.workspace = '.'");
    m.preflight(&["--only", "mcp.starts"]);
    assert!(m.path("ran").exists());
}

#[test]
fn one_apply_runs_at_a_time() {
    let mut m = Machine::new();
    m.profile("commands.slow = { check = 'test -e done', fix = 'echo ran >>log; sleep 0.3; touch done' }");
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| m.declared(&["apply"]).expect(0)))));
    assert_eq!(m.read("log"), "ran\n");
}

#[test]
fn a_killed_preflight_takes_its_worker_and_commands_with_it() {
    let mut m = Machine::new();
    m.profile(
        "commands.slow = { check = 'setsid sleep 600 & echo $! >pid.new; mv pid.new pid; wait', timeout = '10m' }",
    );
    let mut parent = m.command(crate::support::binary()).args(["--only", "command"]).spawn().unwrap();
    let minute = std::time::Duration::from_secs(60);
    assert!(eventually(minute, || m.path("pid").exists()));
    parent.kill().and_then(|()| parent.wait()).unwrap();
    let pid = m.read("pid").trim().parse().unwrap();
    assert!(eventually(minute, || Process::find(pid).is_none_or(|sleeper| sleeper.state == 'Z')));
}

#[test]
#[ignore = "needs root"]
fn an_edit_keeps_the_owner_and_the_mode() {
    throwaway(|| {
        let mut m = Machine::new();
        m.codex("");
        let config = m.path("~/.codex/config.toml");
        std::os::unix::fs::chown(&config, Some(1234), Some(99)).unwrap();
        m.sh("chmod 440 ~/.codex/config.toml").expect(0);
        m.apply("codex.model = 'a'");
        let found = fs::metadata(&config).unwrap();
        assert_eq!((found.uid(), found.gid(), found.mode() & 0o7777), (1234, 99, 0o440));
    });
}
