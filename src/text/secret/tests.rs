//! The remembered values are shared by all tests in the process, so each test has values of its own.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

#[test]
fn free_text_gives_its_secrets_away() {
    // What stands between « and » must be masked, and nothing else.
    for marked in [
        "Authorization: Bearer «abcdefghijklmnop123»",
        "authorization: Basic «bWU6eA==» was sent",
        "redis://:«hunter2»@db:6379",
        "fetching https://«0123456789abcdef0123»@git.example/r.git failed",
        "https://«0123456789abcdef0123»:«x-oauth-basic»@a.example/,https://me:«p@ss»@b.example/",
        r#"API_KEY = "«a1b2c3d4e5»""#,
        r#"{\"token\":\"«a1b2c3d4e5»\",\"mode\":\"fast\"}"#,
        r#"password = "«two \"words\" & more»" # mine"#,
        "TOKEN=«xy$z&(1,2»; run",
        "PGPASSWORD=«4711» psql",
        "MYSQL_PWD=«wxyz» DB_PASS='«a b c»'",
        "AWS_SECRET_ACCESS_KEY=«/Zx9+aaaa/bbbbCCCC0123456789abcdefghijkl»",
        "password: «hunter2».",
        "password=«open(sesame1» token='«unclosed1»\nnext'",
        "GET /v1?key=«a1b2c3d4e5»&alt=sse",
        "ran `tool --api-key «a1b2c3d4» --fast`",
        "curl -u me:«s3same» -s",
        "«-----BEGIN RSA PRIVATE KEY-----»\r\n«Proc-Type: 4,ENCRYPTED»\r\n\r\n«MIIB»\r\n-----END RSA PRIVATE KEY-----",
    ] {
        let pieces: Vec<_> = marked.split(['«', '»']).collect();
        let shown = pieces.iter().step_by(2).copied().collect::<Vec<_>>().join(MASK);
        assert_eq!(redact(&pieces.concat()), shown);
        assert_eq!(redact(&shown), shown);
    }
}

#[test]
fn prose_paths_limits_and_references_stay() {
    for text in [
        "MAX_OUTPUT_TOKENS = 32000, max_token=4096, first_token: 0.25",
        "env_key = \"PROVIDER\" api_key = \"WORKER_API_KEY\"",
        "API key: rejected. Invalid token: expired",
        "duplicate key: mcp_servers, missing key: user.name",
        "pass --api-key or --token VALUE; the --password option is gone, as is --token --quiet",
        "task-runner-for-everything --no-token somewhere1",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/Me/Keys2/gcp SSH_KEY=~/.ssh/id ssl_key=/pki/Site-1.pem",
        "TOKEN=$GITHUB_TOKEN KEY=\"${A_KEY:-}\" token=$(cat file) key=$line secret={env:S} token=<your token>",
        "api_key=os.getenv(\"X\") sort_key=name use_token=false if token == other",
        "PWD=/srv/a OLDPWD=/srv/b --- PASS: TestLogin1 (0.01s)",
        "ssh://git@example.com/r https://alice@example.com/r https://Contoso2024Engineering@dev.example/Contoso2024Engineering/r",
        "docker run -u 1000:1000 --user node:node; sort -u a:1; auth::token::Error",
        "    token = line[start:end]\n    password = ask(prompt, stream)",
        "get a token: https://example.com/tokens",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn a_named_value_is_masked_wherever_it_turns_up() {
    for (name, value) in [
        ("DB_PASSWORD", "qzjx"),
        ("DB_PASSWORD", "90817263"),
        ("MYSQL_PWD", "vq-in-mysql"),
        ("API_TOKEN", "$Vq7dollar"),
        ("API_TOKEN", "{vq8}brace"),
        ("X_SECRET_KEY_2", "/Vq9+aaaa/bbbbCCCC"),
        ("clientSecret", "~vq10tilde"),
        ("WORKER_KEY", "vq11"),
    ] {
        remember_if_named(name, value);
        assert_eq!(redact(&format!("refused {value}.")), "refused [redacted].", "{name}");
    }
    assert_eq!(redact("aqzjx qzjx_b"), "aqzjx qzjx_b");
}

#[test]
fn what_only_describes_a_secret_is_not_remembered() {
    for (name, value) in [
        ("MYSQL_ROOT_PASSWORD", "root"),
        ("cli_auth_credentials_store", "ephemeral"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("SSH_AUTH_SOCK", "/Agent1"),
        ("PWD", "/Checkout1"),
        ("sort_key", "title"),
        ("TOKEN_BUDGET", "200000"),
        ("REQUIRE_PASSWORD", "true"),
        ("Authorization", "Bearer ${LAB_TOKEN}"),
    ] {
        remember_if_named(name, value);
        assert_eq!(redact_known(value), value);
    }
}

#[test]
fn a_declared_secret_is_masked_escaped_and_in_pieces() {
    let _password = Secret::from("it's \"wk\" 1/2\n".to_owned());
    for text in ["it's \"wk\" 1/2", r#"it's \"wk\" 1/2"#, r#"it'\''s "wk" 1/2"#, "it%27s+%22wk%22+1%2F2"] {
        assert_eq!(redact(&format!("<{text}>")), "<[redacted]>");
    }
    let _login = Secret::from(r#"{"mode": "chatgpt", "refresh_token": "wk-0a1b2c3d"}"#.to_owned());
    assert_eq!(redact("chatgpt refused wk-0a1b2c3d"), "chatgpt refused [redacted]");
    let _overlapping = ["wk-left-mid", "mid-right-wk"].map(|value| Secret::from(value.to_owned()));
    assert_eq!(redact("wk-left-mid-right-wk"), MASK);
}

#[test]
fn a_commands_secrets_are_masked_in_place() {
    for marked in [
        "tool --api-key «cm1» --password «admin» /home/administrator",
        "tool '--password=«cm2&( ,$x»' 'TOKEN=«cm$3»' --env=DB_PASS=«cm4»",
        "curl -u me:«cm5» --user=«cm6-as-user»: -H 'X-Api-Key: «cm7»' -H 'Authorization: Bearer «cm8»'",
        r#"bash -lc 'cd x && sh -c "tool --token «cmnine» -v"'"#,
        "sshpass -p «cm10» ssh -p 2222 host mysql -p«cm11» db",
        "claude -p 'auth: add a --token option' --max-tokens 4096 --key-file k1.pem --no-auth here1 --token -v",
        "docker run -u 1000:100 -e API_KEY -e 'TOKEN=$TOKEN' --password-stdin registry1",
    ] {
        let pieces: Vec<_> = marked.split(['«', '»']).collect();
        let shown = pieces.iter().step_by(2).copied().collect::<Vec<_>>().join(MASK);
        assert_eq!(redact_command(&shlex::split(&pieces.concat()).unwrap()), shlex::split(&shown).unwrap());
    }
}

#[test]
fn a_tree_is_masked_by_its_names() {
    let tree =
        json!({"env": {"A_TOKEN": "t", "B_TOKEN": "${B}", "password": 7351}, "all": [{"args": ["--secret", "s"]}]});
    let shown =
        json!({"env": {"A_TOKEN": MASK, "B_TOKEN": "${B}", "password": MASK}, "all": [{"args": ["--secret", MASK]}]});
    assert_eq!(redact_tree("", &tree), shown);
}

#[test]
fn bytes_that_are_not_text_reach_a_worker_whole() {
    let secret = Secret::from(vec![0x30, 0x82, 0xff, 0]);
    assert_eq!(serde_json::from_value::<Secret>(json!(secret)).unwrap().bytes(), secret.bytes());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_keeps_its_line_ends(text in r#"(token|--key|-u|://|[=:@"'\\ \r\n$é]|a1b2c3|-----BEGIN PRIVATE KEY-----){0,24}"#) {
        let line_ends = |text: &str| text.matches(['\r', '\n']).collect::<String>();
        prop_assert_eq!(line_ends(&redact(&text)), line_ends(&text));
    }

    #[test]
    fn no_password_shows_in_a_command(password in "[!-,.-~][ -~]{0,3}Zq[0-9]{6}[ -~]{0,8}", form in 0..4usize) {
        prop_assume!(names::could_be(names::Kind::Password, password.trim()));
        let quoted = crate::text::shell_word(&password);
        let words = match form {
            0 => vec!["--password".into(), password.clone()],
            1 => vec![format!("DB_PASSWORD={password}")],
            2 => vec!["-u".into(), format!("me:{password}")],
            _ => vec!["sh".into(), "-c".into(), format!("tool --password {quoted}")],
        };
        let shown = redact_command(&words).concat();
        prop_assert!(!shown.contains("Zq"), "{shown}");
    }
}
