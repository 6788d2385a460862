//! `examples/bakeoff`, with its own tools and the real agents, against a mock that spoils known runs.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::StatusCode;
use nix::sched::{CloneFlags, unshare};
use serde_json::{Value, json};

use crate::{
    provision::fixtures::use_system,
    support::{
        Machine, Model, Network, Ran,
        api::{
            Api, BYTES_PER_TOKEN, ModelCall, ModelReply, ModelRequest,
            server::{self, PendingRequest},
        },
        throwaway_with, tools,
    },
};

#[derive(Default)]
struct Gateway {
    is_mended: AtomicBool,
    has_refused: AtomicBool,
    /// The input and the output that it has served, and what they cost at the example's prices.
    served: Mutex<(u64, u64, f64)>,
}

impl Gateway {
    fn handle(&self, pending: PendingRequest) {
        let request = &pending.request;
        let is_of = |api, words: &str| request.api == api && request.texts.iter().any(|text| text.contains(words));
        let refuse = |pending: PendingRequest, status| drop(pending.respond(server::error(status, "staged")));
        let spoils = !self.is_mended.load(Relaxed);
        let reply = if spoils && is_of(Api::Responses, "spelling mistakes") {
            ModelReply::Text(String::new())
        } else if spoils && is_of(Api::Messages, "Write a test for one") && !request.results.is_empty() {
            return refuse(pending, StatusCode::PAYMENT_REQUIRED);
        } else if spoils && is_of(Api::Gemini, "Add a .gitignore") {
            return refuse(pending, StatusCode::FORBIDDEN);
        } else if is_of(Api::Messages, "spelling mistakes") && !self.has_refused.swap(true, Relaxed) {
            // This run gets past its fault.
            return refuse(pending, StatusCode::INTERNAL_SERVER_ERROR);
        } else {
            work(request)
        };
        let bytes: usize = request.head.headers["content-length"].to_str().unwrap().parse().unwrap();
        let input = bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let output = match &reply {
            ModelReply::Text(text) => text.len().div_ceil(BYTES_PER_TOKEN) as u64,
            ModelReply::Calls(calls) => calls[0].tokens(),
        };
        let (of_input, of_output) = match request.api {
            Api::Responses => (2.0, 10.0),
            Api::Messages => (3.0, 15.0),
            _ => (1.0, 10.0),
        };
        let mut served = self.served.lock().unwrap();
        let cost = (input as f64 * of_input + output as f64 * of_output) / 1e6;
        *served = (served.0 + input, served.1 + output, served.2 + cost);
        pending.answer(reply);
    }

    #[track_caller]
    fn assert_served(&self, totals: &Value) {
        let (input, output, cost) = *self.served.lock().unwrap();
        assert_eq!(totals["tokens"], json!({"input": input, "cached": 0, "output": output}));
        assert!((totals["cost"].as_f64().unwrap() - cost).abs() < 1e-6, "{cost} against {totals}");
    }
}

/// Makes one commit, and then says so.
fn work(request: &ModelRequest) -> ModelReply {
    let shells = [("exec_command", "cmd"), ("Bash", "command"), ("run_shell_command", "command")];
    let shell = shells.into_iter().find_map(|(name, key)| Some((request.tool(name)?.clone(), key)));
    match shell {
        Some((tool, key)) if request.results.is_empty() => {
            ModelReply::Calls(vec![ModelCall { tool, input: json!({key: "git commit --allow-empty -m work"}) }])
        }
        _ => ModelReply::Text("Done.".into()),
    }
}

fn slowly(m: &Machine, script: &str) -> Ran {
    Ran::within(Duration::from_secs(600), m.command("/bin/sh").args(["-ec", script])).expect(0)
}

#[test]
#[ignore = "needs root, and the network for the registries"]
fn the_report_lists_exactly_the_spoiled_runs_and_its_totals_are_the_providers() {
    throwaway_with(Network::Kept, || {
        let mut m = Machine::new();
        use_system(&mut m);
        m.set("NPM_CONFIG_USERCONFIG", tools().join("bare/etc/npmrc"));
        m.set("GATEWAY_KEY", "dummy-gateway-key");
        m.set("EXAMPLE", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/bakeoff"));
        m.sh(r#"cp -r "$EXAMPLE/." .; git init -q ~/repo
                git -C ~/repo -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first"#)
            .expect(0);
        slowly(&m, "preflight lock -p ./bakeoff.toml; preflight shell -p ./bakeoff.toml --locked -- true");

        // No agent starts until this thread, and so all that it starts, has only loopback.
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        m.as_administrator("ip link set lo up");
        let gateway = Arc::new(Gateway::default());
        let model = Model::handling({
            let gateway = gateway.clone();
            move |pending| gateway.handle(pending)
        });
        slowly(&m, &format!("preflight apply -p ./bakeoff.toml --locked --var gateway={}", model.url()));
        slowly(&m, "./all.sh");

        let shown = m.sh("preflight report runs; tail -n 20 runs/*/*.stderr").stdout;
        let spoiled = "runs/claude/test.json\nruns/codex/spelling.json\nruns/gemini/gitignore.json\n";
        assert_eq!(m.sh("preflight report runs --repeat").expect(0).stdout, spoiled, "{shown}");
        let report = m.sh("preflight report runs --format json").expect(0).json();
        let totals = &report["totals"];
        assert_eq!(["runs", "fair", "infra", "unknown"].map(|key| &totals[key]), [9, 6, 3, 0], "{shown}");
        assert_eq!(
            (&totals["causes"][0]["id"], &totals["causes"][1]["id"]),
            (&json!("auth.credentials"), &json!("run.silent-turn"))
        );
        gateway.assert_served(totals);
        let groups = report["groups"].as_array().unwrap().iter().map(|group| json!([group["runs"], group["pooling"]]));
        assert_eq!(Vec::from_iter(groups), vec![json!([3, "yes"]); 3], "{shown}");
        assert_eq!(report["skipped"], json!([]));

        let rollouts = m.sh("preflight report ~/.codex/sessions --format json").expect(0).json();
        assert_eq!(rollouts["totals"]["cost"], report["groups"][1]["cost"]);

        gateway.is_mended.store(true, Relaxed);
        m.sh("rm -r ~/worktrees/codex-spelling").expect(0);
        slowly(&m, "preflight report runs --repeat | xargs -r -d '\\n' -n 1 -P 4 ./attempt.sh");
        let repeated = m.sh("preflight report runs").expect(0).stdout;
        assert!(repeated.starts_with("All 9 runs were fair. The fair runs are in 3 groups"), "{repeated}");
        let with_spoiled = m.sh("preflight report runs spoiled --format json").expect(0).json();
        assert_eq!((&with_spoiled["totals"]["runs"], &with_spoiled["totals"]["infra"]), (&json!(12), &json!(3)));
        gateway.assert_served(&with_spoiled["totals"]);
        let commits = m.sh("for tree in ~/worktrees/*; do git -C $tree log --format=%s; done | grep -c work");
        // claude's spoiled run had made its commit too.
        assert_eq!(commits.stdout, "10\n");
    });
}
