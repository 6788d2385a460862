//! `preflight explain`

use std::process::ExitCode;

use serde_json::json;

use super::{Options, ReportFormat, print};
use crate::{
    Result,
    catalogue::{self, Page},
    change::format::toml_value,
};

#[derive(clap::Args)]
pub struct Args {
    /// A check's id, or an area such as `git` [default: list them all]
    id: Option<String>,
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        self.id.as_deref().map(catalogue::known).transpose()?;
        let pages = Page::all().filter(|page| self.id.as_ref().is_none_or(|name| page.id.is_in(name)));
        let output = match (options.format(), self.id.as_deref().and_then(Page::find)) {
            (ReportFormat::Json, _) => {
                format!("{:#}\n", json!({"schema": 1, "checks": pages.map(describe).collect::<Vec<_>>()}))
            }
            (_, Some(page)) => whole(page),
            (_, None) => pages.map(line).collect(),
        };
        print(&output).map(|()| ExitCode::SUCCESS)
    }
}

fn describe(page: Page) -> serde_json::Value {
    let catalogue::Summary { title, grade, agents, settings } = page.summary();
    json!({"id": page.id, "title": title, "grade": grade, "agents": agents, "settings": settings, "page": page.body()})
}

fn line(page: Page) -> String {
    let summary = page.summary();
    format!("{:<22}{:<12}{}\n", page.id, summary.grade.to_string(), summary.title)
}

fn whole(page: Page) -> String {
    let summary = page.summary();
    let bold = anstyle::Style::new().bold();
    let mut text =
        format!("# {}: {}\n\nGrade of its fix: {}\n\n{}\n", page.id, summary.title, summary.grade, page.body());
    if !summary.settings.is_empty() {
        text += &format!("\n## Settings, with their defaults\n\n[checks.\"{}\"]\n", page.id);
        text.extend(summary.settings.iter().map(|(key, value)| format!("{key} = {}\n", toml_value(value))));
    }
    text.lines()
        .map(|line| if line.starts_with('#') { format!("{bold}{line}{bold:#}\n") } else { format!("{line}\n") })
        .collect()
}
