//! Published harnesses under `preflight rehearse -- CMD`. No agent is on PATH: the SDKs bring their own.

use super::{assert_all_pass, assert_problems, message, ready, rehearse};
use crate::support::{Machine, Ran, throwaway, tools};

/// Rehearses a program of the harnesses' virtual environment. `line` is split at its spaces.
fn rehearse_line(machine: &Machine, line: &str) -> Ran {
    let line = format!("-- {}/harnesses/bin/{line}", tools().display());
    rehearse(machine, &line.split(' ').collect::<Vec<_>>())
}

#[test]
#[ignore = "needs root and mini-swe-agent"]
fn mini_swe_agent() {
    throwaway(|| {
        let mut machine = ready(&[]);
        machine.set("MSWEA_CONFIGURED", "1");
        let mini = "mini -m anthropic/claude-sonnet-4-5 -t fix -y --exit-immediately";
        // mini-swe-agent 2.4.6 cannot price a reply with litellm 1.115.1.
        let ran = rehearse_line(&machine, mini);
        assert_problems(&ran, &["fail rehearse.finish mini"]);
        assert!(message(&ran, "rehearse.finish").contains("RuntimeError: Error calculating cost"), "{}", ran.stdout);

        machine.set("MSWEA_COST_TRACKING", "ignore_errors");
        assert_all_pass(&rehearse_line(&machine, mini));
        let in_text = "-c mini_textbased.yaml --model-class litellm_textbased -c model.model_kwargs.max_tokens=4096";
        let ran = rehearse_line(&machine, &format!("{mini} {in_text}"));
        assert_problems(&ran, &["fail rehearse.write mini/claude-sonnet-4-5 model.output-cap"]);
        assert_eq!(ran.status_of("rehearse.shell"), "pass");
    });
}

const INSPECT_TASK: &str = "
from inspect_ai import Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.tool import bash

@task
def fix(sandbox=None):
    samples = [Sample('Fix this.', target='ok'), Sample('Fix that.', target='ok')]
    return Task(dataset=samples, solver=react(tools=[bash()]), scorer=includes(), sandbox=sandbox)
";

#[test]
#[ignore = "needs root and inspect-ai"]
fn inspect_ai() {
    throwaway(|| {
        let machine = ready(&[]);
        machine.write("task.py", INSPECT_TASK);
        let inspect = "inspect eval task.py --model openai/gpt-5";
        assert_all_pass(&rehearse_line(&machine, &format!("{inspect} -T sandbox=local")));
        // It exits with status 0 all the same.
        let ran = rehearse_line(&machine, inspect);
        assert_problems(&ran, &["fail rehearse.finish inspect"]);
        assert!(message(&ran, "rehearse.finish").contains("No sandbox environment has been"), "{}", ran.stdout);
    });
}

const CLAUDE_SCRIPT: &str = "
import anyio
from claude_agent_sdk import ClaudeAgentOptions, query

async def main():
    async for _ in query(prompt='Fix it.', options=ClaudeAgentOptions(permission_mode='bypassPermissions')):
        pass

anyio.run(main)
";

#[test]
#[ignore = "needs root and claude-agent-sdk"]
fn claude_agent_sdk() {
    throwaway(|| {
        let machine = ready(&[]);
        machine.write("harness.py", CLAUDE_SCRIPT);
        let settings = r#"{"env": {"IS_SANDBOX": "1", "ANTHROPIC_BASE_URL": "https://gateway.invalid"}}"#;
        machine.write("~/.claude/settings.json", settings);
        assert_all_pass(&rehearse_line(&machine, "python harness.py"));
        machine.write("~/.claude/settings.json", "{}");
        let ran = rehearse_line(&machine, "python harness.py");
        assert_problems(&ran, &["fail rehearse.start python claude.root-sandbox"]);
    });
}

#[test]
#[ignore = "needs root and @openai/codex-sdk"]
fn codex_sdk() {
    throwaway(|| {
        let mut machine = ready(&[]);
        let sdk = tools().join("codex-sdk/lib/node_modules/@openai/codex-sdk/dist/index.js");
        let start = "await new Codex().startThread({sandboxMode: 'danger-full-access'}).run('Fix it.')";
        machine.write("harness.mjs", format!("import {{ Codex }} from '{}'; {start}", sdk.display()));
        let node = ["--", "/usr/bin/node", "harness.mjs"];
        assert_all_pass(&rehearse(&machine, &node));
        let own_home = "mkdir ~/task; CODEX_HOME=~/task /usr/bin/node harness.mjs";
        assert_all_pass(&rehearse(&machine, &["--", "sh", "-c", own_home]));
        machine.set("CODEX_HOME", "/absent");
        assert_problems(&rehearse(&machine, &node), &["fail rehearse.start node agent.state-dir"]);
    });
}

#[test]
#[ignore = "needs root, curl, httpx and requests"]
fn a_proxy_that_the_library_cannot_use_is_named() {
    throwaway(|| {
        let ask = |library: &str, variables: &[(&str, &str)]| {
            let mut machine = ready(&[]);
            variables.iter().for_each(|(name, value)| machine.set(name, value));
            if library == "curl" {
                return rehearse(&machine, &["--", "sh", "-c", "/usr/bin/curl -sSf -d {} $OPENAI_BASE_URL/responses"]);
            }
            let post = format!("{library}.post(os.environ['OPENAI_BASE_URL'] + '/responses', json={{}})");
            machine.write("harness.py", format!("import os, {library}; {post}"));
            rehearse_line(&machine, "python harness.py")
        };
        for variable in ["ALL_PROXY", "https_proxy"] {
            let variables = [(variable, "socks5h://me:secret@127.0.0.1:1080"), ("no_proxy", "localhost,127.0.0.1")];
            assert_problems(&ask("curl", &variables), &[]);
            for library in ["httpx", "requests"] {
                assert_problems(&ask(library, &variables), &["fail rehearse.start python net.proxy"]);
            }
        }
        for variable in [("all_proxy", "socks://127.0.0.1:1080"), ("no_proxy", "localhost,[::1]")] {
            assert_problems(&ask("httpx", &[variable]), &["fail rehearse.start python net.proxy"]);
        }
        let exempt = [
            ("all_proxy", "socks5://127.0.0.1:1080"),
            ("OPENAI_BASE_URL", "https://gateway.invalid"),
            ("no_proxy", "gateway.invalid"),
        ];
        assert_problems(&ask("requests", &exempt), &[]);
    });
}
