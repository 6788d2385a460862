//! Composes real settings from a seed, and compares a plain `check` with what the real agent then does.
//!
//! `PREFLIGHT_TEST_CASES` chooses the cases, separated by commas: a range of seeds such as `0..50`, a composition as a
//! failure prints it, or `known`. `benches/settings.sh` runs many.

mod parts;

use std::{
    env, fs,
    sync::{Arc, OnceLock},
};

use parts::{Composed, Parts};
use serde_json::{Value, json};

use crate::support::{
    Model, Ran,
    api::{ModelCall, ModelReply, ModelRequest},
    throwaway,
};

/// The checks that speak of a file, a server or a tool which the agent goes on without.
const LOSSES: [&str; 6] =
    ["agent.config", "agent.trust", "agent.permissions", "mcp.", "rehearse.tools", "rehearse.write"];

/// What became of the job.
#[derive(Debug, PartialEq)]
enum Outcome {
    /// `check` must pass.
    Done,
    /// It was done, but without a file of settings, a server or the tool that writes. `check` must say so, and may fail for it.
    Lacking,
    /// `check` must fail.
    Failed,
}

/// Writes a file, commits it, and calls the server's tool if that is offered.
fn job(request: &ModelRequest, file: &str) -> ModelReply {
    let call = |name: &str, input: Value| Some(ModelCall { tool: request.tool(name)?.clone(), input });
    let shell = |command: &str| {
        let input = json!({"command": command, "description": "Works"});
        let others = ["Bash", "run_shell_command", "bash"].into_iter().find_map(|name| call(name, input.clone()));
        others.or_else(|| call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})))
    };
    let next = match request.results.len() {
        0 => ["Write", "write_file"]
            .into_iter()
            .find_map(|name| call(name, json!({"file_path": file, "content": "made\n"})))
            .or_else(|| call("write", json!({"filePath": file, "content": "made\n"})))
            // codex has no tool of its own for a model that it does not know.
            .or_else(|| request.tool("exec_command").and_then(|_| shell("echo made >made.txt")))
            .or_else(|| shell("true")),
        1 => shell("touch made.txt && git add made.txt && git commit -qm made"),
        2 => shell("env"),
        3 => (request.tools.iter())
            .find(|tool| tool.full_name().replace("__", "_").ends_with("lab_work"))
            .map(|tool| ModelCall { tool: tool.clone(), input: json!({}) }),
        _ => None,
    };
    next.map_or(ModelReply::Text(request.approval().unwrap_or("Done.").into()), |call| ModelReply::Calls(vec![call]))
}

/// Starts the agent as its launcher would. Returns the outcome, and what the agent and its tools said.
fn run(parts: &Parts, composed: &Composed, model: &Model) -> (Outcome, String) {
    let machine = &composed.machine;
    let mut command = machine.command("/bin/sh");
    command.args(["-ec", machine.through.as_ref().unwrap(), "-", "/usr/bin/timeout", "-k1", "90"]);
    command.args(["/bin/sh", "-c", &format!("exec {}", parts.command), "-"]);
    let ran = Ran::of(command.args(composed.parts.iter().flat_map(|part| &part.flags)));
    let results = model.requests().into_iter().map(|request| request.results).max_by_key(Vec::len).unwrap_or_default();

    let is_committed = machine.sh("git -c safe.directory='*' log -1 --format=%s").stdout == "made\n";
    let is_refused = results.get(3).is_some_and(|result| !result.contains("WORKED"));
    let was_read = |layer| results.get(2).is_some_and(|variables| variables.contains(&format!("T_{layer}=read")));
    let lacks_a_file = parts.variables.is_some() && !composed.layers.iter().all(was_read);
    let lacks_the_server = composed.parts.iter().any(|part| part.server) && results.len() < 4;
    let lacks_the_tool = fs::read(composed.dir.join("made.txt")).is_ok_and(|made| made.is_empty());
    let outcome = if ran.status != 0 || !is_committed || is_refused {
        Outcome::Failed
    } else if lacks_a_file || lacks_the_server || lacks_the_tool {
        Outcome::Lacking
    } else {
        Outcome::Done
    };
    let said = Vec::from_iter(
        results.iter().filter(|result| !result.contains("PREFLIGHT_PROFILE=")).map(|result| format!("{result:.300}")),
    );
    let errors = Vec::from_iter(ran.stderr.lines().filter(|_| ran.status != 0).take(8));
    (outcome, format!("status {}: {errors:?} {:.300}\n{said:#?}", ran.status, ran.stdout))
}

/// Returns how `check` was wrong about this composition, if it was.
fn compare(agent: &str, parts: &Parts, composition: &str) -> Option<String> {
    let file = Arc::new(OnceLock::<String>::new());
    let wanted = file.clone();
    let model = Model::scripted(move |request| job(request, wanted.wait()));
    let composed = parts.compose(agent, composition, &model.url());
    file.set(format!("{}/made.txt", composed.dir.display())).unwrap();

    let check = composed.machine.preflight(&["check", "--format", "json"]);
    let report = check.json();
    let findings = report["hosts"][0]["findings"].as_array().unwrap_or_else(|| panic!("{composition}: {check:?}"));
    let problems =
        Vec::from_iter(findings.iter().filter(|finding| finding["status"] != "pass" && finding["status"] != "skip"));
    let is_loss = |finding: &&Value| LOSSES.iter().any(|id| finding["id"].as_str().unwrap().starts_with(id));
    let (outcome, said) = run(parts, &composed, &model);

    let is_meant = composed.parts.iter().any(|part| part.leaves_out);
    let error = match outcome {
        Outcome::Failed if check.status == 0 => Some("false pass"),
        Outcome::Done if check.status != 0 => Some("false fail"),
        Outcome::Lacking if !is_meant && !problems.iter().any(is_loss) => Some("false pass"),
        Outcome::Lacking if problems.iter().any(|finding| finding["status"] != "warn" && !is_loss(finding)) => {
            Some("false fail")
        }
        _ => None,
    };
    eprintln!("case\t{agent}\t{}\t{outcome:?}\t{composition}", error.unwrap_or("agrees"));
    let problems =
        problems.iter().map(|finding| format!("{} {} {}\n", finding["status"], finding["id"], finding["message"]));
    let detail = format!("{}{said}", String::from_iter(problems));
    if env::var_os("PREFLIGHT_TEST_VERBOSE").is_some() {
        eprintln!("{detail}");
    }
    Some(format!("{} on {composition:?}\n{detail}", error?))
}

fn compare_all(agent: &str, sample: &str) {
    throwaway(|| {
        let parts = Parts::of(agent);
        let cases = env::var("PREFLIGHT_TEST_CASES").unwrap_or(sample.into());
        let compositions = cases.split(',').flat_map(|case| match case.split_once("..") {
            Some((first, end)) => (first.parse().unwrap()..end.parse().unwrap()).map(|seed| parts.draw(seed)).collect(),
            None if case == "known" => parts.known.clone(),
            None => vec![case.into()],
        });
        let errors = Vec::from_iter(compositions.filter_map(|composition| compare(agent, &parts, &composition)));
        assert!(errors.is_empty(), "{}", errors.join("\n\n"));
    });
}

macro_rules! samples {
    ($($agent:ident: $sample:literal;)*) => {$(
        #[test]
        #[ignore = "needs root and real agents"]
        fn $agent() {
            compare_all(stringify!($agent), $sample);
        }
    )*};
}

samples! {
    codex: "0..6";
    claude: "0..6,auto@user,allow@user whole-sandbox@user covered-proc,hook-that-allows@user server whole-scrub@user";
    gemini: "0..2";
    opencode: "0..2";
}
