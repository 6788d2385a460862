//! The runs of a bake-off on a fresh root VM, told in Kitsoki's trace format.

use serde_json::{Value, json};

use super::{Diagnosis, answer, diagnosed};

const ROOT: &str = "--dangerously-skip-permissions cannot be used with root/sudo privileges for security reasons";

#[derive(Clone)]
pub struct Trace(pub Vec<Value>);

impl Trace {
    pub fn new() -> Self {
        Self(vec![json!({"kind": "session.header", "schema_version": 1})])
    }

    /// Each event comes 20 s after the last, and has a `state_path` that must not be believed.
    fn event(mut self, kind: &str, payload: Value) -> Self {
        let ts = jiff::Timestamp::from_second(1_782_700_000 + 20 * self.0.len() as i64).unwrap();
        let call = self.0.iter().filter(|event| event["kind"] == "agent.call.start").count();
        let call_id = (call + usize::from(kind == "agent.call.start")).to_string();
        self.0.push(json!({"ts": ts, "kind": kind, "state_path": "finished", "call_id": call_id, "payload": payload}));
        self
    }

    pub fn start(self) -> Self {
        self.event("agent.call.start", json!({"agent": "implementer", "model": "glm-5.2"}))
    }

    fn process(self, subtype: &str, mut fields: Value) -> Self {
        (fields["type"], fields["subtype"]) = ("agent.process".into(), subtype.into());
        self.event("agent.stream", fields)
    }

    fn works(self) -> Self {
        self.event("agent.stream", json!({"type": "assistant", "text": "Line 429 says Author identity unknown."}))
    }

    fn completes(self, tokens: u64, reply: Value) -> Self {
        let usage = json!({"input_tokens": tokens, "cached_input_tokens": tokens / 2, "output_tokens": tokens / 100});
        self.event("agent.call.complete", json!({"response": reply, "meta": {"usage": usage}}))
    }

    pub fn call(self) -> Self {
        self.start().works().completes(1_400_000, Value::Null)
    }

    fn fails(self, error: &str) -> Self {
        self.event("agent.call.error", json!({"error": error}))
    }

    fn step(self, name: &str, error: Option<&str>) -> Self {
        self.event("world.update", json!({"set": {"last_error": error}}))
            .event("harness.returned", json!({"namespace": name, "error": error}))
    }

    pub fn enters(self, state: &str) -> Self {
        self.event("machine.state_entered", json!({"state": state}))
    }

    #[track_caller]
    fn expect(&self, expected: &str) -> Diagnosis {
        let run = diagnosed(&self.0);
        assert_eq!(answer(&run), expected, "{run:#?}");
        run
    }

    /// For a trace that merely ends.
    fn suspects(&self) -> Vec<String> {
        self.expect("unknown").suspects.into_iter().map(|suspect| suspect.id).collect()
    }
}

/// So does a run that a faulty scorer later fails: grading is not in the trace.
#[test]
fn a_finished_run_is_fair_with_no_cost_and_a_harmless_error() {
    let run = Trace::new().call().enters("finished").step("host.ticket", Some("bug1 not found")).expect("fair");
    assert_eq!(run.tokens, json!({"input": 1_400_000, "cached": 700_000, "output": 14_000}));
}

#[test]
fn a_worker_that_root_or_a_bare_environment_kept_from_starting() {
    let gave_up = "acceptance failed after 5 attempts";
    let launched = Trace::new().start().process("start", json!({"backend": "claude", "is_root": true}));
    launched
        .clone()
        .process("finish", json!({"exit_code": 1, "error": ROOT}))
        .fails(gave_up)
        .expect("claude.root-sandbox");
    launched.process("finish", json!({"exit_code": 1})).fails(gave_up).expect("claude.root-sandbox");
    Trace::new().start().fails(ROOT).expect("claude.root-sandbox");
    Trace::new().start().fails(gave_up).step("host.agent.task", Some(ROOT)).expect("claude.root-sandbox");

    Trace::new().start().process("start", json!({})).fails(gave_up).expect("run.never-started");
    Trace::new().start().completes(0, "".into()).enters("finished").expect("run.never-started");
    assert_eq!(Trace::new().enters("bf.idle").suspects(), ["run.never-started"]);
}

#[test]
fn a_turn_that_the_orchestrator_cut_off() {
    Trace::new().start().works().fails("context canceled").expect("mcp.tool-timeout");
    assert_eq!(Trace::new().start().works().suspects(), ["run.stall"]);
}

#[test]
fn a_call_that_the_limiter_never_let_through() {
    let run = Trace::new().call().enters("bf.implementing").start().expect("unknown");
    assert_eq!((run.suspects[0].line, run.stage.as_deref()), (6, Some("bf.implementing")));
    let noticed = Trace::new().start().process("start", json!({})).works().completes(900, Value::Null);
    assert_eq!(noticed.clone().start().suspects(), ["quota.state", "run.stall"]);
    assert_eq!(noticed.start().process("start", json!({})).suspects(), ["run.stall"]);
}

#[test]
fn a_fix_that_could_not_be_committed() {
    let failed =
        Trace::new().call().step("host.git.commit", Some("git.commit: exit status 128: Author identity unknown"));
    failed.expect("git.identity");
    failed.clone().step("host.git.diff", None).enters("finished").expect("git.identity");
    failed.call().step("host.git.commit", None).enters("finished").expect("fair");
}

#[test]
fn a_providers_error_counts_unless_a_later_call_works() {
    let error = "API Error: 429 rate limited";
    let refused = Trace::new().call().start().fails(error);
    refused.clone().enters("finished").expect("provider.rate-limit");
    refused.call().step("host.agent.task", Some(error)).enters("finished").expect("fair");
}

#[test]
fn how_far_it_got_comes_from_the_states_entered() {
    let run = Trace::new().call().enters("bf.testing").expect("unknown");
    assert_eq!(run.stage.as_deref(), Some("bf.testing"));
}

#[test]
fn zero_usage_empty_replies_and_repetition() {
    Trace::new().start().works().completes(0, "Fixed.".into()).enters("finished").expect("run.zero-usage");
    Trace::new().call().start().completes(900, json!({"text": ""})).expect("run.silent-turn");
    let again = |trace: Trace| trace.start().works().completes(900, "I will now call the tool.".into());
    again(again(again(Trace::new()))).expect("run.loop");
}
