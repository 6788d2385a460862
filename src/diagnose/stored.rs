//! A diagnosis as a receipt holds it.

use std::sync::LazyLock;

use serde::Deserialize;

use super::diagnosis::{Cause, Diagnosis, RunActivity, Verdict};
use crate::{
    host::parallel::OnceMap,
    meter, text,
    trace::{FormatKind, Tokens, TraceFormat},
};

/// Its text may be anybody's, and is not yet safe to show.
#[derive(Deserialize)]
pub struct StoredDiagnosis {
    path: String,
    format: String,
    verdict: Verdict,
    summary: String,
    causes: Vec<Cause>,
    #[serde(default)]
    suspects: Vec<Cause>,
    #[serde(default)]
    recovered: Vec<Cause>,
    sample: Option<String>,
    session: Option<String>,
    #[serde(default)]
    tool_calls: u64,
    tokens: Option<Tokens>,
    cost: Option<f64>,
    #[serde(default)]
    counted_in_part: bool,
    #[serde(default)]
    running_total: bool,
    #[serde(default)]
    over_budget: bool,
}

impl From<StoredDiagnosis> for Diagnosis {
    fn from(stored: StoredDiagnosis) -> Self {
        let StoredDiagnosis { path, format, verdict, summary, causes, suspects, recovered, .. } = stored;
        let StoredDiagnosis { sample, session, tool_calls, tokens, cost, .. } = stored;
        let activity = RunActivity {
            sample,
            session,
            tool_calls,
            tokens,
            cost,
            is_counted_in_part: stored.counted_in_part,
            is_running_total: stored.running_total,
            is_over_budget: stored.over_budget,
            ..RunActivity::default()
        };
        let format = format_named(format);
        Self { path, format, verdict, summary, causes, suspects, recovered, activity, ..Self::without_trace() }
    }
}

/// A receipt knows a format only by its id, which may be that of a later release.
fn format_named(id: String) -> &'static TraceFormat {
    static SEEN: LazyLock<OnceMap<String, &'static TraceFormat>> = LazyLock::new(OnceMap::default);
    SEEN.get_or_init(id.clone(), || {
        let id = text::safe(&id).leak();
        let kind = if id == meter::REQUESTS.id { FormatKind::Requests } else { FormatKind::Output(None) };
        Box::leak(Box::new(TraceFormat { id, title: id, blind_spot: None, kind }))
    })
}
