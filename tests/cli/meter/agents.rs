//! The real agents do one short job, bare and metered, and their provider cannot tell the runs apart.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{
    comparison::assert_same_traffic,
    logins,
    upstream::{AUTHORITY_VARIABLES, CACHE_WRITE_TOKENS, Request, TURN_USAGE, Traffic, Upstream},
};
use crate::support::{
    Machine, Ran,
    agents::SERVER,
    api::{ModelCall, ModelReply, ModelRequest, ToolDefinition},
    throwaway, tools,
};

const CLAUDE: &str = "claude -p --dangerously-skip-permissions Work.";
const CODEX: &str = "codex exec --dangerously-bypass-approvals-and-sandbox Work.";
const GEMINI: &str = "gemini --yolo -p Work.";
const OPENCODE_ANTHROPIC: &str = "opencode run -m anthropic/claude-sonnet-4-5 Work.";
const OPENCODE_OPENAI: &str = "opencode run -m openai/gpt-5.5 Work.";
const MINI: &str = "mini -m anthropic/claude-sonnet-4-5 -t Work. -y --exit-immediately";

const SHELL_COMMAND: &str = "echo worked >>result";

/// Runs one command in the shell, and then ends the job.
fn script(request: &ModelRequest) -> ModelReply {
    let says = |words| request.texts.iter().any(|text| text.contains(words));
    // gemini-cli first asks a small model how hard the task is.
    if request.reply_schema.is_some() {
        return ModelReply::Text(json!({"complexity_reasoning": "It is short.", "complexity_score": 1}).to_string());
    }
    let submit = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";
    match request.results.len() {
        // codex calls its tools from a script.
        0 if let Some(tool) = request.tool("exec") => {
            let work = if says("Delegate.") {
                "mcp__lab__work({})".into()
            } else {
                format!("exec_command({})", json!({"cmd": SHELL_COMMAND, "yield_time_ms": 30_000}))
            };
            call(tool, json!(format!("const r = await tools.{work}; text(r.output ?? r)")))
        }
        0 if let Some(tool) = ["Bash", "bash", "run_shell_command"].iter().find_map(|name| request.tool(name)) => {
            call(tool, json!({"command": SHELL_COMMAND}))
        }
        // mini-swe-agent gives its final answer through the shell.
        1 if says(submit) => call(request.tool("bash").unwrap(), json!({"command": format!("echo {submit}")})),
        _ => ModelReply::Text("Done.".into()),
    }
}

fn call(tool: &ToolDefinition, input: Value) -> ModelReply {
    ModelReply::Calls(vec![ModelCall { tool: tool.clone(), input }])
}

/// A machine whose providers are a mock.
struct Fixture {
    machine: Machine,
    upstream: Arc<Upstream>,
}

impl Fixture {
    fn new(agents: &[&str]) -> Self {
        let mut machine = Machine::new();
        machine.set("PREFLIGHT_SYSCONFDIR", "/etc");
        agents.iter().for_each(|name| machine.real_agent("agents", name));
        machine.git_identity();
        machine.sh("git init -q").expect(0);
        machine.write("~/.claude/settings.json", r#"{"env": {"IS_SANDBOX": "1"}}"#);
        machine.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
        // opencode would spend over a minute trying to install a package.
        machine.set("npm_config_fetch_retries", "0");
        let upstream = Upstream::start(&mut machine, script);
        Self { machine, upstream }
    }

    fn with_key(agent: &str, variable: &str) -> Self {
        let mut fixture = Self::new(&[agent]);
        fixture.machine.set(variable, "dummy-key");
        fixture
    }

    fn with_login(agent: &str, log_in: fn(&Machine)) -> Self {
        let fixture = Self::new(&[agent]);
        log_in(&fixture.machine);
        fixture
    }

    /// Runs a command line, and then puts the home and the workspace back as they were.
    fn run(&self, line: &str) -> Run {
        self.machine.sh("cd ..; mkdir saved; cp -a home work tmp saved").expect(0);
        let ran = self.machine.sh(&format!("exec {line}"));
        let result = std::fs::read_to_string(self.machine.path("result")).unwrap_or_default();
        self.machine.sh("cd ..; rm -r home work tmp; mv saved/* .; rm -r saved").expect(0);
        Run { ran, result, traffic: self.upstream.take_traffic() }
    }

    fn run_metered(&self, options: &str, line: &str) -> Run {
        self.run(&format!("preflight run --only run.exclusive --meter --receipt ../run.json {options} -- {line}"))
    }

    fn receipt(&self) -> Value {
        serde_json::from_str(&self.machine.read("../run.json")).unwrap()
    }

    fn request_log(&self) -> Vec<Value> {
        self.machine.read("../run.requests.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts that the meter changes nothing and counts everything.
    ///
    /// `callers` pairs each host with the agent that calls it. A harness is not named in the log.
    fn assert_metered_faithfully(&self, line: &str, callers: &[(&str, Option<&str>)]) {
        let bare = self.run(line).expect_work();
        let metered = self.run_metered("", line).expect_work();
        assert_same_traffic(bare, &metered);

        let receipt = self.receipt();
        let usage = &receipt["usage"];
        assert_eq!(usage["requests"], metered.turns.len(), "{usage}");
        assert_eq!(usage["input"], metered.usage.input, "{usage}");
        assert_eq!(usage["cached"], metered.usage.cached, "{usage}");
        assert_eq!(usage["output"], metered.usage.output, "{usage}");
        let conditions = &receipt["conditions"]["meter"];
        assert_eq!(conditions["hosts"], json!(callers.iter().map(|(host, _)| host).collect::<BTreeSet<_>>()));
        assert_eq!(conditions["models"], json!(metered.turns.iter().map(Request::model).collect::<BTreeSet<_>>()));

        let mut expected = Vec::new();
        for turn in &metered.turns {
            let (_, agent) = callers.iter().find(|(host, _)| *host == turn.host).unwrap();
            let cap = &turn.json()["max_tokens"];
            assert_eq!(conditions["output_caps"][turn.model()], *cap, "{conditions}");
            let mut usage =
                json!({"input": TURN_USAGE.input, "cached": TURN_USAGE.cached, "output": TURN_USAGE.output});
            if json!(turn.api()) != "gemini" {
                usage["cache_write"] = json!(CACHE_WRITE_TOKENS);
            }
            expected.push(json!([agent, turn.host, turn.api(), turn.model(), cap, 200, usage]).to_string());
        }
        let fields = ["agent", "host", "api", "model", "cap", "status", "usage"];
        let summarise = |entry: &Value| json!(fields.map(|field| &entry[field])).to_string();
        let mut logged: Vec<_> = self.request_log().iter().map(summarise).collect();
        expected.sort();
        logged.sort();
        assert_eq!(logged, expected);
    }

    /// Asserts that the agent gives up at a spent budget, without trying again, and says why.
    fn assert_stops_at_budget(&self, line: &str) {
        // The agent's output is kept apart from preflight's own, and it leaves a status only if it stops by itself.
        let run = self.run_metered("--budget 1", &format!("sh -c '{line} >../output 2>&1; echo $? >../status'"));
        run.ran.expect(124);
        let receipt = self.receipt();
        assert_eq!(receipt["ending"]["kind"], "budget");
        assert_eq!(receipt["usage"]["input"], run.traffic.usage.input);
        let output = self.machine.read("../output");
        assert!(output.contains("budget"), "{output}");
        let status: u8 = self.machine.read("../status").trim().parse().unwrap();
        assert_ne!(status, 0, "{output}");
        // What the agent makes of the refusal is no fault of the machine's.
        self.machine.sh("cd ..; mkdir runs; cp output runs/run.log; cp run.requests.jsonl runs").expect(0);
        let diagnosed = self.machine.preflight(&["diagnose", "../runs", "--format", "json"]).expect(0).json();
        let verdicts: Vec<_> = diagnosed["runs"].as_array().unwrap().iter().map(|run| &run["verdict"]).collect();
        assert_eq!(verdicts, ["fair"], "{diagnosed:#}");

        let log = self.request_log();
        let (refused, served): (Vec<_>, Vec<_>) = log.iter().partition(|entry| entry["outcome"] == "over-budget");
        assert_eq!(served.len(), run.traffic.turns.len(), "{log:#?}");
        let refused_models: BTreeSet<_> = refused.iter().map(|entry| entry["model"].as_str()).collect();
        assert!(!refused.is_empty() && refused.len() == refused_models.len(), "{log:#?}");
    }
}

struct Run {
    ran: Ran,
    /// What the job's shell command wrote.
    result: String,
    traffic: Traffic,
}

impl Run {
    #[track_caller]
    fn expect_work(self) -> Traffic {
        let ran = self.ran.expect(0);
        assert_eq!(self.result, "worked\n", "{ran:?}");
        self.traffic
    }
}

#[test]
#[ignore = "needs root and real agents"]
fn claude_with_a_key() {
    throwaway(|| {
        let fixture = Fixture::with_key("claude", "ANTHROPIC_API_KEY");
        fixture.assert_metered_faithfully(CLAUDE, &[("api.anthropic.com", Some("claude"))]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn claude_with_a_login() {
    throwaway(|| {
        let fixture = Fixture::with_login("claude", logins::claude);
        fixture.assert_metered_faithfully(CLAUDE, &[("api.anthropic.com", Some("claude"))]);
    });
}

/// This is the usual machine, on which no variable names an authority.
#[test]
#[ignore = "needs root and real agents"]
fn claude_with_only_the_systems_authorities() {
    throwaway(|| {
        let mut fixture = Fixture::with_key("claude", "ANTHROPIC_API_KEY");
        fixture.machine.as_administrator("cat $SSL_CERT_FILE >>/etc/ssl/certs/ca-certificates.crt");
        fixture.machine.env.retain(|name, _| !AUTHORITY_VARIABLES.contains(&name.as_str()));
        fixture.assert_metered_faithfully(CLAUDE, &[("api.anthropic.com", Some("claude"))]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn codex_with_a_key() {
    throwaway(|| {
        let fixture = Fixture::with_key("codex", "CODEX_API_KEY");
        fixture.assert_metered_faithfully(CODEX, &[("api.openai.com", Some("codex"))]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn codex_with_a_login() {
    throwaway(|| {
        let fixture = Fixture::with_login("codex", logins::codex);
        fixture.assert_metered_faithfully(CODEX, &[("us.chatgpt.com", Some("codex"))]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn gemini_with_a_key() {
    throwaway(|| {
        let fixture = Fixture::with_key("gemini", "GEMINI_API_KEY");
        fixture.assert_metered_faithfully(GEMINI, &[("generativelanguage.googleapis.com", Some("gemini"))]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn gemini_with_a_login() {
    throwaway(|| {
        let fixture = Fixture::with_login("gemini", logins::gemini);
        fixture.assert_metered_faithfully(GEMINI, &[("cloudcode-pa.googleapis.com", Some("gemini"))]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn opencode_with_a_key() {
    throwaway(|| {
        let fixture = Fixture::with_key("opencode", "ANTHROPIC_API_KEY");
        fixture.assert_metered_faithfully(OPENCODE_ANTHROPIC, &[("api.anthropic.com", Some("opencode"))]);
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn opencode_with_a_login() {
    throwaway(|| {
        let fixture = Fixture::with_login("opencode", logins::opencode);
        fixture.assert_metered_faithfully(OPENCODE_OPENAI, &[("chatgpt.com", Some("opencode"))]);
    });
}

/// Runs codex by `line`, with a server that starts claude by `child`.
fn assert_chain_is_metered(line: &str, child: &str) {
    let mut fixture = Fixture::new(&["codex", "claude"]);
    fixture.machine.set("CODEX_API_KEY", "dummy-key");
    // codex passes no key on to a server.
    logins::claude(&fixture.machine);
    fixture.machine.set("BIN", fixture.machine.root().join("bin"));
    let answer = r#"result='{"content":[{"type":"text","text":"'"$said"'"}]}'"#;
    let on_call = format!(r#"case $line in *'"tools/call"'*) said=$({child} </dev/null); {answer} ;;"#);
    fixture.machine.program("lab", &SERVER.replace("case $line in", &on_call));
    let config = "[mcp_servers.lab]\ncommand = 'lab'\nrequired = true\nenv_vars = [{ name = 'BIN' }]\n";
    fixture.machine.write("~/.codex/config.toml", config);
    let callers = [("api.openai.com", Some("codex")), ("api.anthropic.com", Some("claude"))];
    fixture.assert_metered_faithfully(&line.replace("Work.", "Delegate."), &callers);
}

#[test]
#[ignore = "needs root and real agents"]
fn claude_on_the_path_behind_a_server_of_a_scripts_codex() {
    throwaway(|| assert_chain_is_metered(&format!("sh -c ': ; {CODEX}'"), CLAUDE));
}

#[test]
#[ignore = "needs root and real agents"]
fn claude_by_its_path_behind_a_server_of_codex() {
    throwaway(|| {
        let line = CODEX.replace("exec", "-c hide_agent_reasoning=true exec -c model_verbosity=low");
        assert_chain_is_metered(&line, &format!("$BIN/{CLAUDE}"));
    });
}

#[test]
#[ignore = "needs root and mini-swe-agent"]
fn mini_swe_agent() {
    throwaway(|| {
        let mut fixture = Fixture::new(&[]);
        fixture.machine.link(&tools().join("harnesses/bin/mini"));
        fixture.machine.set("ANTHROPIC_API_KEY", "dummy-key");
        fixture.machine.set("MSWEA_CONFIGURED", "1");
        fixture.machine.set("MSWEA_COST_TRACKING", "ignore_errors");
        // It would spend seconds trying to download its list of prices.
        fixture.machine.set("LITELLM_LOCAL_MODEL_COST_MAP", "True");
        fixture.assert_metered_faithfully(MINI, &[("api.anthropic.com", None)]);

        // With this model it speaks Chat Completions, which none of the agents does.
        fixture.machine.set("OPENAI_API_KEY", "dummy-key");
        let line = MINI.replace("anthropic/claude-sonnet-4-5", "openai/gpt-4o");
        fixture.assert_metered_faithfully(&line, &[("api.openai.com", None)]);
        assert!(fixture.request_log().iter().all(|entry| entry["api"] == "chat"));
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn claude_stops_at_the_budget() {
    throwaway(|| {
        Fixture::with_key("claude", "ANTHROPIC_API_KEY")
            .assert_stops_at_budget(&format!("{CLAUDE} --output-format stream-json --verbose"))
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn codex_stops_at_the_budget() {
    throwaway(|| Fixture::with_key("codex", "CODEX_API_KEY").assert_stops_at_budget(&format!("{CODEX} --json")));
}

#[test]
#[ignore = "needs root and real agents"]
fn gemini_stops_at_the_budget() {
    throwaway(|| Fixture::with_key("gemini", "GEMINI_API_KEY").assert_stops_at_budget(GEMINI));
}

#[test]
#[ignore = "needs root and real agents"]
fn opencode_stops_at_the_budget() {
    throwaway(|| Fixture::with_key("opencode", "ANTHROPIC_API_KEY").assert_stops_at_budget(OPENCODE_ANTHROPIC));
}
