//! Which credential each agent finds. The expected values are those of the real agents.

use super::{KEY, Provider, assert_verdict, machine, verdict};
use crate::support::{Machine, throwaway};

/// Each case is the user's settings, the rest of the machine, and the verdict.
fn assert_cases(agent: &str, cases: &[(&str, &str, &str)]) {
    for (settings, more, expected) in cases {
        let found = verdict(&machine(agent, settings, more), "auth.credentials");
        assert_verdict(&found, expected, &format!("{settings} {more}"));
    }
}

#[test]
fn of_gemini() {
    let auth = |fields: &str| format!(r#"{{"security": {{"auth": {{{fields}}}}}}}"#);
    let chosen = |method: &str| auth(&format!(r#""selectedType": "{method}""#));
    let (by_key, by_login) = (&chosen("gemini-api-key"), &chosen("oauth-personal"));
    let gateway = "GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:9 GEMINI_API_KEY=k";
    assert_cases(
        "gemini",
        &[
            (by_key, "\n~/.gemini/gemini-credentials.json 00:00:00", "pass"),
            (by_key, "DBUS_SESSION_BUS_ADDRESS=unix:path=/none\n~/.local/share/keyrings/login.keyring x", "pass"),
            (by_key, "DBUS_SESSION_BUS_ADDRESS=unix:path=/none", "fail: not set"),
            (by_key, "\n.env NOTE=it's mine\\nGEMINI_API_KEY=k", "pass"),
            (&auth(r#""useExternal": true"#), gateway, "pass"),
            ("{}", "GEMINI_CLI_USE_COMPUTE_ADC=true", "pass"),
            ("{}", "CLOUD_SHELL=true", "pass"),
            (by_login, "GEMINI_API_KEY=k", "fail: settings.json:1 chooses a Google login"),
            (by_login, "\n~/.gemini/gemini-credentials.json 00:00:00", "fail: holds none"),
            (by_login, "GEMINI_FORCE_ENCRYPTED_FILE_STORAGE=true\n~/.gemini/gemini-credentials.json 00:00:00", "pass"),
            (by_login, "GOOGLE_APPLICATION_CREDENTIALS=adc.json\nadc.json {}", "pass"),
            (by_login, "\n~/.gemini/oauth_creds.json {}", "pass"),
            ("{}", "GOOGLE_GENAI_USE_VERTEXAI=true", "fail: $GOOGLE_GENAI_USE_VERTEXAI chooses Vertex"),
            (&chosen("vertex-ai"), "GOOGLE_CLOUD_PROJECT=p", "fail: a location"),
            (&chosen("vertex-ai"), "GOOGLE_CLOUD_PROJECT=p GOOGLE_CLOUD_LOCATION=l", "pass"),
            (&chosen("vertex-ai"), "GOOGLE_API_KEY=k", "pass"),
            (&chosen("api-key"), "GEMINI_API_KEY=k", "fail: no way to sign in"),
            (&auth(r#""enforcedType": "vertex-ai""#), "GEMINI_API_KEY=k", "fail: enforces vertex-ai"),
            (&auth(r#""enforcedType": "gemini-api-key""#), "GEMINI_API_KEY=k", "pass"),
        ],
    );
}

#[test]
fn of_claude() {
    let managed = "\n../etc/claude-code/managed-settings.json";
    let federation = "ANTHROPIC_FEDERATION_RULE_ID=r ANTHROPIC_ORGANIZATION_ID=o";
    assert_cases(
        "claude",
        &[
            ("{}", "CLAUDE_CODE_USE_MANTLE=1", "pass"),
            ("{}", "CLAUDE_CODE_USE_ANTHROPIC_AWS=yes", "pass"),
            ("{}", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD=TRUE", "pass"),
            ("{}", "CLAUDE_CODE_USE_BEDROCK=False", "fail: not set"),
            ("{}", "CLAUDE_CODE_USE_BEDROCK=off", "fail: not set"),
            ("{}", "CLAUDE_CODE_USE_FOUNDRY=1", "fail: no resource"),
            ("{}", "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=r", "pass"),
            ("{}", "'ANTHROPIC_CUSTOM_HEADERS=x-api-key: k'", "pass"),
            ("{}", "'ANTHROPIC_CUSTOM_HEADERS=Authorization: Bearer k'", "pass"),
            ("{}", "'ANTHROPIC_CUSTOM_HEADERS=api-key: k'", "fail: not set"),
            ("{}", &format!("{federation} ANTHROPIC_IDENTITY_TOKEN=t"), "pass"),
            ("{}", &format!("{federation} ANTHROPIC_IDENTITY_TOKEN_FILE=gone"), "fail: no identity token"),
            ("{}", "CLAUDE_CODE_OAUTH_TOKEN=t", "pass"),
            ("{}", "CLAUDE_CODE_OAUTH_TOKEN=t --bare", "fail: bare mode"),
            (r#"{"apiKeyHelper": "echo k"}"#, "CLAUDE_CODE_SIMPLE=1", "fail: bare mode"),
            ("{}", "ANTHROPIC_AUTH_TOKEN=t --bare", "pass"),
            (
                "{}",
                &format!(r#"ANTHROPIC_API_KEY=k{managed} {{"forceLoginMethod": "claudeai"}}"#),
                "fail: demands a login",
            ),
            (
                "{}",
                &format!(r#"ANTHROPIC_AUTH_TOKEN=t{managed} {{"forceLoginOrgUUID": "1"}}"#),
                "fail: demands a login",
            ),
            (r#"{"forceLoginMethod": "claudeai"}"#, "ANTHROPIC_API_KEY=k", "pass"),
        ],
    );
}

#[test]
fn of_codex() {
    let in_file = "\n~/.codex/auth.json {\"OPENAI_API_KEY\": \"k\"}";
    assert_cases(
        "codex",
        &[
            ("", "--oss --local-provider ollama", "pass"),
            ("", "CODEX_ACCESS_TOKEN=t", "pass"),
            ("forced_login_method = 'chatgpt'", "CODEX_API_KEY=k", "fail: demands a ChatGPT login"),
            ("forced_login_method = 'api'", "CODEX_API_KEY=k", "pass"),
            ("cli_auth_credentials_store = 'keyring'", in_file, "fail: auth.json is not read"),
            ("cli_auth_credentials_store = 'ephemeral'", in_file, "fail: auth.json is not read"),
            ("cli_auth_credentials_store = 'auto'", in_file, "pass"),
            ("cli_auth_credentials_store = 'auto'", "", "fail: holds no login"),
        ],
    );
}

#[test]
fn of_opencode() {
    let anthropic = r#"{"model": "anthropic/m"}"#;
    assert_cases(
        "opencode",
        &[
            (anthropic, "", "fail: $ANTHROPIC_API_KEY"),
            (anthropic, r#"'OPENCODE_AUTH_CONTENT={"anthropic": {"type": "api", "key": "k"}}'"#, "pass"),
            (
                anthropic,
                "OPENCODE_AUTH_CONTENT={}\n~/.local/share/opencode/auth.json {\"anthropic\": {\"key\": \"k\"}}",
                "fail",
            ),
            (r#"{"model": "anthropic/m", "provider": {"anthropic": {"options": {"authToken": "t"}}}}"#, "", "pass"),
        ],
    );
}

#[test]
fn whatever_hides_a_key_is_named() {
    let own = "~/.gemini/.env GEMINI_API_KEY=k";
    let trusted = "GEMINI_CLI_TRUST_WORKSPACE=true";
    assert_cases(
        "gemini",
        &[
            ("{}", &format!("{trusted}\n{own}"), "pass"),
            ("{}", &format!("{trusted}\n{own}\n.env PORT=1"), "fail: work/.env hides GEMINI_API_KEY in ~/.gemini/.env"),
            ("{}", &format!("{trusted}\n~/.env GEMINI_API_KEY=k\n~/.gemini/.env A=1"), "fail: ~/.gemini/.env hides"),
            ("{}", &format!("{trusted} GEMINI_API_KEY=\n{own}"), "fail: $GEMINI_API_KEY is set to nothing"),
            ("{}", &format!("\n{own}"), "fail: untrusted folder"),
            ("{}", "GOOGLE_GENAI_USE_VERTEXAI=true\n~/.env GOOGLE_API_KEY=k\n.env A=1", "fail: hides GOOGLE_API_KEY"),
        ],
    );
    let blank = "ANTHROPIC_API_KEY=k\n.claude/settings.local.json {\"env\": {\"ANTHROPIC_API_KEY\": \"\"}}";
    assert_cases("claude", &[("{}", blank, "fail: settings.local.json:1 sets ANTHROPIC_API_KEY to nothing")]);
    let provider = "model_provider = 'l'\nmodel_providers.l = { name = 'l', env_key = 'K' }";
    assert_cases("codex", &[(provider, "K=k\n~/.codex/.env K=", "fail: ~/.codex/.env sets K to nothing")]);
}

#[test]
#[ignore = "needs root"]
fn another_user_gets_the_key_that_a_login_reads_from_etc_environment() {
    throwaway(|| {
        let (mut m, provider) = (Machine::new(), Provider::start());
        m.as_administrator(&format!(
            "useradd -m agent
             printf '# keys\nANTHROPIC_API_KEY=\"{KEY}\"\nexport ANTHROPIC_BASE_URL={}\n' >/etc/environment
             chmod 600 /etc/environment; chmod 755 ..; su --login agent -c 'test $ANTHROPIC_API_KEY = {KEY}'",
            provider.url
        ));
        m.agent("claude", "2.1.358");
        m.env.remove("PREFLIGHT_SYSCONFDIR");
        m.profile(&format!("run = {{ user = 'agent', agents = ['claude'], path = ['{}/bin'] }}", m.root().display()));
        assert_verdict(&verdict(&m, "auth.credentials"), "pass", "");
        m.preflight(&["run", "--only", "auth,provider", "--", "sh", "-c", "test -n \"$ANTHROPIC_API_KEY\""]).expect(0);
        assert!(provider.turns()[0].contains(KEY));
        // Root keeps the answer for parallel runs, and puts nothing in the user's home.
        m.as_administrator(
            "test -d ~/.local/state/preflight/providers; test ! -e /home/agent/.local; : >/etc/environment",
        );
        assert_verdict(&verdict(&m, "auth.credentials"), "fail", "");
    });
}
