//! The page, in a real browser. `page.mjs` has the assertions.

use std::time::Duration;

use super::{formats::add_hostile, *};
use crate::support::{Ran, throwaway, tools};

fn try_page(m: &Machine, case: &str) {
    let page = m.write("report.html", m.preflight(&["report", "runs", "--format", "html"]).expect(0).stdout);
    let json = m.write("report.json", report(m, "runs").to_string());
    let mut node = m.command(tools().join("node/bin/node"));
    node.env("PATH", "/usr/bin:/bin").env("NODE_PATH", tools().join("browser/lib/node_modules"));
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/report/page.mjs")).arg(page).arg(json);
    node.arg(which::which("chromium").unwrap()).arg(case);
    Ran::within(Duration::from_secs(300), &mut node).expect(0);
}

#[test]
#[ignore = "needs root and Chromium"]
fn with_six_runs() {
    throwaway(|| try_page(&with_bakeoff(), "few"));
}

#[test]
#[ignore = "needs root and Chromium"]
fn with_a_thousand_runs() {
    throwaway(|| {
        let m = with_bakeoff();
        for number in 6..1000 {
            let like = if number % 10 == 0 { "codex/spelling" } else { "claude/logging" };
            add_like(&m, like, &format!("runs/more/{number}.json"), |receipt| {
                receipt["labels"]["task"] = json!(format!("task-{number}"));
                receipt["usage"]["output"] = json!(number * 37 % 1000);
                for key in ["started", "ended"] {
                    let time: jiff::Timestamp = receipt[key].as_str().unwrap().parse().unwrap();
                    receipt[key] = json!(time + Duration::from_secs(2 * number));
                }
            });
        }
        try_page(&m, "many");
    });
}

#[test]
#[ignore = "needs root and Chromium"]
fn with_text_that_would_be_markup() {
    throwaway(|| {
        let mut m = with_bakeoff();
        add_hostile(&mut m);
        try_page(&m, "hostile");
    });
}
