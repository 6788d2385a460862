//! Each format as a whole, and what it does with text that would be markup, a formula or a secret.

use super::*;

const SECRET: &str = "hunter2-of-no-known-shape";
pub const HOSTILE: [&str; 5] = [
    "</script><img src=x onerror=alert(1)>",
    "=cmd|' /C calc'!A0",
    "a | b `c` [d](http://e) @f \\",
    "\"quoted\", and\nbroken\u{1b}[31m",
    "{{ 7 * 7 }}",
];

/// Adds a spoiled run for each hostile text, which has that text and the secret wherever a receipt has any.
pub fn add_hostile(m: &mut Machine) {
    for (number, text) in HOSTILE.iter().enumerate() {
        let text = format!("{text} {SECRET}");
        add_like(m, "codex/spelling", &format!("runs/{number}-{}.json", text.replace('/', "")), |receipt| {
            receipt["labels"] = json!({"task": text, &text: "name"});
            receipt["ending"]["reason"] = json!(text);
            receipt["conditions"]["declared"] = json!({&text: text});
            receipt["conditions"]["meter"]["models"] = json!([text]);
            receipt["conditions"]["unknown"] = json!([text]);
            receipt["diagnosis"]["runs"][0]["summary"] = json!(text);
            receipt["diagnosis"]["runs"][0]["causes"][0] =
                json!({"id": text, "line": 1, "file": text, "evidence": text});
        });
        m.write(format!("runs/{number}-{}.txt", text.replace('/', "")), "notes");
    }
    m.set("LAB", SECRET);
    m.profile("secrets.LAB.env = 'LAB'");
}

fn shown(m: &Machine, format: &str) -> String {
    m.preflight(&["report", "runs", "--format", format]).expect(0).stdout
}

#[test]
fn each_format_is_as_recorded() {
    let mut m = with_bakeoff();
    m.profile("prices.gpt-5 = { input = 2, output = 10 }");
    add_like(&m, "claude/logging", "runs/low.json", |receipt| {
        receipt["conditions"]["agents"]["claude"]["output_cap"] = json!(4096);
        receipt["ending"] = json!({"kind": "timeout", "status": 124, "reason": "ran past its timeout of 1h"});
        receipt["diagnosis"] = Value::Null;
    });
    m.write("runs/notes.txt", "Remember the milk.");
    for format in ["text", "markdown", "csv"] {
        insta::assert_snapshot!(format, shown(&m, format).replace(" \n", "\n"));
    }
    m.sh("rm -r runs/low.json runs/notes.txt runs/gemini runs/claude").expect(0);
    insta::assert_snapshot!("json", shown(&m, "json"));
    assert_eq!(m.preflight(&["--format", "json", "report", "runs"]).expect(0).stdout, shown(&m, "json"));
    m.preflight(&["diagnose", "runs", "--format", "html"]).expect(2);
}

#[test]
fn no_format_shows_a_secret_or_an_escape() {
    let mut m = with_bakeoff();
    add_hostile(&mut m);
    for words in
        ["--format text -v", "--format json", "--format csv", "--format markdown -v", "--format html", "--repeat"]
    {
        let ran = m.sh(&format!("preflight report runs {words}")).expect(if words == "--repeat" { 2 } else { 0 });
        let all = ran.stdout + &ran.stderr;
        assert!(all.contains("[redacted]") && !all.contains("hunter2") && !all.contains("[31m"), "{words}: {all}");
    }

    run(
        &m,
        &format!("--label note=is-{SECRET} --label api_key=plain-words --label issue_key=PROJ-12345 --receipt r.json"),
        "true",
    );
    let labels = &serde_json::from_str::<Value>(&m.read("r.json")).unwrap()["labels"];
    assert_eq!(*labels, json!({"note": "is-[redacted]", "api_key": "[redacted]", "issue_key": "PROJ-12345"}));
}

#[test]
fn no_cell_is_a_formula() {
    let mut m = with_bakeoff();
    add_hostile(&mut m);
    let text = shown(&m, "csv");
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 1 + 6 + HOSTILE.len());
    let cells: Vec<_> = rows.iter().flatten().collect();
    assert!(cells.iter().all(|cell| !cell.starts_with(['=', '+', '-', '@'])));
    assert!(cells.contains(&"'=cmd|' /C calc'!A0 [redacted]") && cells.contains(&"\"quoted\", and broken [redacted]"));
}

#[test]
fn markdown_has_a_runs_text_only_as_code() {
    let mut m = with_bakeoff();
    add_hostile(&mut m);
    let text = shown(&m, "markdown");
    let code = regex::Regex::new(r"`[^`|\n]+`|<code>(&#\d+;|[^[:punct:]\n])*</code>").unwrap();
    let prose = code.replace_all(&text, "");
    assert!(["onerror", "calc", "http", "@f", "quoted", "7 * 7"].iter().all(|word| !prose.contains(word)), "{prose}");
    assert!(text.contains("onerror") && text.contains("calc"));
}
