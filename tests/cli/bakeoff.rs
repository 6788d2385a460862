//! A root VM with many faults at once and the real agents: one check names them all, and one apply cures them.

use serde_json::{Value, json};

use crate::support::{Disk, Machine, Model, Ran, assert_same, throwaway};

const QUOTA_STATE: &str = ".artifacts/quota/provider-state.json";

fn stage(codex: &str, model: &Model) -> Machine {
    let mut m = Machine::new();
    m.real_agent(codex, "codex");
    m.real_agent("agents", "claude");
    m.server("kitsoki", "env >~/server-env");
    m.write(
        "~/.codex/config.toml",
        format!(
            "# the bake-off\r\nmodel = \"glm-5.2\"\r\nmodel_provider = \"lab\"\r\n\r\n[model_providers.lab]\r\nname = \"lab\"\r\n\
             base_url = \"{}/v1\"\r\nenv_key = \"LAB_KEY\"\r\n\r\n[mcp_servers.kitsoki] # the harness\r\ncommand = \"kitsoki\"",
            model.url()
        ),
    );
    m.write(
        "~/.claude/settings.json",
        "{\n\t\"model\": \"glm-5.2\",\n\t\"env\": {\"CLAUDE_CODE_MAX_OUTPUT_TOKENS\": \"4096\"}\n}",
    );
    m.no_git_identity();
    m.sh("git init -q").expect(0);
    m.write(".kitsoki.yaml", "harness_profiles:\n  glm:\n    backend: claude\n    model: glm-5.2\n    quota:\n      tokens_per_window: 120000\n");
    let unset = "0001-01-01T00:00:00Z";
    let entry = json!({"window_start": unset, "window_tokens": 0, "observed_calls": 1, "observed_tokens": 1_400_000,
        "last_rate_limited_at": unset, "backoff_until": unset, "last_throttle_until": unset});
    let state = json!({"schema": "kitsoki/provider-quota/v1", "updated": unset, "profiles": {"glm|claude|glm-5.2|ambient": entry}});
    m.write(QUOTA_STATE, state.to_string());
    m.set("LAB_KEY", "dummy-key");
    m.set("ANTHROPIC_API_KEY", "dummy-key");
    m.set("ANTHROPIC_BASE_URL", model.url());
    m.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    m
}

fn failures(ran: &Ran) -> Vec<String> {
    let report = ran.json();
    let failed =
        report["hosts"][0]["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] == "fail");
    let mut ids: Vec<_> = failed.map(|finding| finding["id"].as_str().unwrap().to_owned()).collect();
    ids.dedup();
    ids
}

fn names_and_cures_every_fault(codex: &str) {
    let model = Model::saying("Done.");
    let m = stage(codex, &model);
    let bakeoff = |command| m.preflight(&[command, "-p", "bakeoff", "--format", "json"]);
    let claude = || m.sh("claude -p --dangerously-skip-permissions hello");
    assert!(claude().expect(1).stderr.contains("root"));
    m.sh("git commit --allow-empty -m work").expect(128);
    let configs = || ["~/.codex/config.toml", "~/.claude/settings.json", "~/.gitconfig"].map(|path| m.read(path));
    let found = configs();

    let mut disk = Disk::mount(m.root().join("tmp"));
    disk.freeze();
    let mut indexer = m.command("touch").arg(disk.path().join("index.db")).spawn().unwrap();
    let hung = ["fs.latency", "process.stuck"];
    let curable =
        ["claude.root-sandbox", "git.identity", "mcp.env", "mcp.tool-timeout", "model.output-cap", "quota.state"];
    let mut all = [&hung[..], &curable].concat();
    all.sort_unstable();
    assert_eq!(failures(&bakeoff("check").expect(1)), all);
    assert!(failures(&bakeoff("apply").expect(1)).iter().all(|id| hung.contains(&id.as_str())));
    disk.thaw();
    indexer.wait().unwrap();
    let unjudged = ["mcp.approval", "rehearse.call"];
    assert!(failures(&bakeoff("check")).iter().all(|id| unjudged.contains(&id.as_str())));

    // Whatever the hung disk kept from being judged is cured now.
    bakeoff("apply").expect(0);
    let cured = (m.stamps(), configs());
    assert_eq!(bakeoff("apply").expect(0).json()["hosts"][0]["changed"], 0);
    let is_ours = |path: &std::path::PathBuf, _: &mut String| !path.ends_with("server-env");
    let [mut before, mut after] = [cured.0, m.stamps()];
    [&mut before, &mut after].into_iter().for_each(|stamps| stamps.retain(is_ours));
    assert_same(&before, &after, "in a second apply");

    claude().expect(0);
    assert_eq!(model.requests().last().unwrap().output_cap, Some(32_000));
    m.sh("rm ~/server-env; codex exec --strict-config hello; grep -x IS_SANDBOX=1 ~/server-env").expect(0);
    m.sh("git commit --allow-empty -m work").expect(0);
    assert_eq!(configs(), cured.1, "an agent rewrote its configuration");

    m.preflight(&["rollback", "0"]).expect(0);
    assert_eq!(configs(), found);
    let state: Value = serde_json::from_str(&m.read(QUOTA_STATE)).unwrap();
    assert_eq!(state["profiles"]["glm|claude|glm-5.2|ambient"]["observed_tokens"], 0);
}

/// Each cure uncovers the next fault, as it did in the incident. Only the tool timeout needs a profile.
#[test]
#[ignore = "needs root and the real agents"]
fn with_no_profile_each_fault_fails_a_plain_check() {
    throwaway(|| {
        let model = Model::saying("Done.");
        let mut m = stage("agents", &model);
        let fails_for = |m: &Machine, cause: &str| {
            let ran = m.preflight(&["--format", "json"]).expect(1);
            assert_eq!(ran.status_of(cause), "fail", "{}", ran.stdout);
        };
        fails_for(&m, "quota.state");
        m.sh(&format!("rm {QUOTA_STATE}")).expect(0);
        fails_for(&m, "claude.root-sandbox");
        m.set("IS_SANDBOX", "1");
        fails_for(&m, "model.output-cap");
        m.write("~/.claude/settings.json", "{}");
        fails_for(&m, "git.identity");
        m.git_identity();
        fails_for(&m, "mcp.env");
        m.preflight(&["apply", "--disposable", "--only", "mcp,rehearse"]).expect(0);
        m.preflight(&[]).expect(0);
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn with_the_newest_codex() {
    throwaway(|| names_and_cures_every_fault("agents"));
}

#[test]
#[ignore = "needs root and the real agents"]
fn with_codex_0_142() {
    throwaway(|| names_and_cures_every_fault("codex-0.142.4"));
}
