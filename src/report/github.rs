//! GitHub Actions' workflow commands: an annotation for each problem.

use super::{
    model::{Suite, details},
    text::tally,
};
use crate::{check::Status, fleet::LOCAL};

pub fn render(suites: &[Suite]) -> String {
    let mut output = String::new();
    for Suite { name, findings } in suites {
        for finding in findings {
            let level = match finding.status {
                Status::Fail | Status::Unknown => "error",
                Status::Warn => "warning",
                Status::Skip | Status::Pass => continue,
            };
            let place = if name == LOCAL { String::new() } else { format!(" ({name})") };
            let title =
                escape(&format!("{} {}{place}", finding.id, finding.subject)).replace(':', "%3A").replace(',', "%2C");
            output += &format!("::{level} title={title}::{}\n", escape(&details(finding)));
        }
    }
    output + &tally(suites.iter().flat_map(|suite| &suite.findings)) + "\n"
}

/// A line end would let the text start a command of its own.
fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}
