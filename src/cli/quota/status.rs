//! `preflight quota status`

use std::fmt::Write;

use itertools::Itertools;
use serde_json::json;

use crate::{
    Result,
    cli::{ReportFormat, print},
    quota::{Budget, Caller, Status},
    text::{human, printable},
};

pub fn show(statuses: Vec<Status>, format: ReportFormat) -> Result<()> {
    print(&match format {
        ReportFormat::Json => format!("{:#}\n", json!({"schema": 1, "quotas": statuses})),
        ReportFormat::Text if statuses.is_empty() => "The profile declares no quota.\n".into(),
        ReportFormat::Text => statuses.iter().map(describe).join("\n"),
        ReportFormat::Junit | ReportFormat::Github => crate::bail!("`quota status` prints text or json"),
    })
}

fn describe(status: &Status) -> String {
    let mut text = format!("quota {}\n", status.name);
    let mut row = |label: &str, value: String| writeln!(text, "  {label:<9} {value}").expect("a string takes any text");
    let free = |Budget { limit, available }| match available {
        ..0 => format!("0 of {limit} free, {} over", available.unsigned_abs()),
        _ => format!("{available} of {limit} free"),
    };
    let budgets = [
        ("tokens", status.tokens),
        ("input", status.input_tokens),
        ("output", status.output_tokens),
        ("requests", status.requests),
    ];
    for (label, budget) in budgets {
        if let Some(budget) = budget {
            row(label, format!("{}, refilled in {}", free(budget), human(status.window)));
        }
    }
    if let Some(slots) = status.concurrency {
        row("slots", free(slots));
    }
    if status.estimate > 0 {
        let cold = if status.cold { ", one call at a time until real usage is seen" } else { "" };
        row("estimate", format!("{} tokens{cold}", status.estimate));
    }
    if status.forgiven > 0 {
        row("forgiven", format!("{} tokens of debt beyond max_debt", status.forgiven));
    }
    if !status.hold.is_zero() {
        row("held", format!("for {} more, after a 429", human(status.hold)));
    }
    for (label, callers) in [("running", &status.holders), ("waiting", &status.queue)] {
        for Caller { lease, pid, host, tokens, age, nested } in callers {
            let nested = if *nested { ", nested" } else { "" };
            let host = host.as_ref().map(|host| format!(" on {}", printable(host))).unwrap_or_default();
            row(label, format!("{lease}  pid {pid}{host}, {tokens} tokens, for {}{nested}", human(*age)));
        }
    }
    text
}
