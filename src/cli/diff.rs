//! `preflight diff`

use std::{path::PathBuf, process::ExitCode};

use serde_json::json;

use super::{Options, ReportFormat};
use crate::{
    Result, bail,
    run::diff::{self, Comparison, Difference, shown},
    text,
};

#[derive(clap::Args)]
pub struct Args {
    /// A receipt that `preflight run` wrote
    a: PathBuf,
    /// Another
    b: PathBuf,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let comparison = diff::compare(&self.a, &self.b)?;
        let same = comparison.is_same();
        let Comparison { conditions, other, unknown, understood } = &comparison;
        super::print(&match options.format() {
            ReportFormat::Text => as_text(&comparison),
            ReportFormat::Json => {
                let report = json!({
                    "schema": 1, "ok": same, "understood": understood,
                    "conditions": conditions, "unknown": unknown, "other": other,
                });
                format!("{report:#}\n")
            }
            ReportFormat::Junit | ReportFormat::Github => bail!("`diff` has the formats text and json"),
        })?;
        Ok(if same { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn as_text(Comparison { conditions, other, unknown, understood }: &Comparison) -> String {
    let width = conditions.iter().chain(other).map(|difference| difference.name.chars().count()).max().unwrap_or(0);
    let section = |heading: &str, differences: &[Difference]| {
        let row =
            |Difference { name, a, b, .. }: &Difference| format!("  {name:width$}  {} → {}\n", shown(a), shown(b));
        let rows: String = differences.iter().map(row).collect();
        if rows.is_empty() { rows } else { format!("{heading}\n{rows}\n") }
    };
    let verdict = match conditions.len() {
        0 if !unknown.is_empty() => format!("Do not pool the results. Not known to be alike: {}.", unknown.join("; ")),
        0 if *understood => "The conditions are the same: the results can be pooled.".into(),
        0 => "The recorded conditions are the same. What the program chose by itself is known only from --condition."
            .into(),
        _ if conditions.iter().all(|difference| difference.masked) => {
            "A masked condition cannot be compared: do not pool the results. Record a label in place of a secret."
                .into()
        }
        number => format!("The runs differ in {}: do not pool their results.", text::count(number, "condition")),
    };
    let arguments_differ = conditions.iter().any(|difference| difference.name == "program.arguments");
    let hint = if arguments_differ && !understood {
        "Any argument of a harness may be a condition. Name one that is not with `preflight run --task WORD`.\n"
    } else if differ_in_unnamed_tools(conditions) {
        "The tools differ, though in no version that the receipts name. Compare the two locks to see where.\n"
    } else {
        ""
    };
    text::printable(&format!(
        "{}{}{hint}{verdict}\n",
        section("Conditions", conditions),
        section("Not conditions", other)
    ))
}

fn differ_in_unnamed_tools(conditions: &[Difference]) -> bool {
    let mut of_tools = conditions.iter().filter(|difference| difference.name.starts_with("tools."));
    matches!((of_tools.next(), of_tools.next()), (Some(only), None) if !only.a.is_null() && !only.b.is_null())
}
