//! What the docs take from the pages in `checks/`.

use serde::Deserialize;

const HEADER: &str = "| Check | Fault | Fix | Agents | Found by |\n|---|---|---|---|---|\n";

/// A page of `checks/`, with what its front matter says.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Page {
    pub id: String,
    title: String,
    grade: String,
    agents: Vec<String>,
    /// The command that reports it, if that is not `check`.
    pub found_by: Option<String>,
    body: String,
}

/// Sorted by id.
pub fn pages() -> Vec<Page> {
    let mut pages = Vec::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/checks")).unwrap() {
        let path = entry.unwrap().path();
        let source = std::fs::read_to_string(&path).unwrap();
        let (front_matter, body) = source.strip_prefix("+++\n").unwrap().split_once("\n+++\n").unwrap();
        let id = path.file_stem().unwrap().to_str().unwrap().into();
        pages.push(Page { id, body: body.into(), ..toml_edit::de::from_str(front_matter).unwrap() });
    }
    pages.sort_by(|a, b| a.id.cmp(&b.id));
    pages
}

fn row(Page { id, title, grade, agents, found_by, .. }: Page) -> String {
    let homes = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/src/agent/*/spec.rs")).unwrap();
    let every_agent = agents.len() == homes.count();
    let agents = if agents.is_empty() || every_agent { "any".into() } else { agents.join(", ") };
    let command = found_by.as_deref().unwrap_or("check");
    format!("| [`{id}`](../checks/{id}.md) | {title} | {grade} | {agents} | `{command}` |\n")
}

#[test]
fn the_table_of_checks_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/checks.md");
    let found = std::fs::read_to_string(path).unwrap();
    let (before, rest) = found.split_once(HEADER).unwrap();
    let after = &rest[rest.find("\n## ").unwrap()..];
    let wanted = format!("{before}{HEADER}{}{after}", pages().into_iter().map(row).collect::<String>());
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(found == wanted, "docs/checks.md is out of date; run: INSTA_UPDATE=always cargo test --test cli docs::");
}

/// What a profile declares, and the steps of `rehearse` and `converge`, are not faults that somebody reported.
#[test]
fn every_fault_has_a_public_source() {
    let step = |id: &str| id.starts_with("rehearse.") || id.starts_with("converge.");
    let faults = pages().into_iter().filter(|page| page.id.contains('.') && !step(&page.id));
    let unsourced = faults.filter(|page| !page.body.contains("## Source\n\n- <https://"));
    assert_eq!(unsourced.map(|page| page.id).collect::<Vec<_>>(), [""; 0]);
}
