//! JUnit XML: a test case for each finding.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::model::{Suite, details};
use crate::check::{Finding, Status};

pub fn render(suites: &[Suite]) -> String {
    let mut report = quick_junit::Report::new("preflight");
    for Suite { name, findings } in suites {
        let mut suite = TestSuite::new(name);
        suite.add_test_cases(findings.iter().map(case));
        report.add_test_suite(suite);
    }
    report.to_string().expect("writing to memory cannot fail")
}

/// JUnit has no warning, so one is a pass with output.
fn case(finding: &Finding) -> TestCase {
    let mut status = match finding.status {
        Status::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Unknown => TestCaseStatus::non_success(NonSuccessKind::Error),
        Status::Skip => TestCaseStatus::skipped(),
        Status::Warn | Status::Pass => TestCaseStatus::success(),
    };
    status.set_message(finding.message.lines().next().unwrap_or_default()).set_description(details(finding));
    let mut case = TestCase::new(format!("{} {}", finding.id, finding.subject), status);
    case.set_classname(finding.id.as_str());
    if finding.status == Status::Warn {
        case.set_system_out(format!("warning: {}", details(finding)));
    }
    case
}
