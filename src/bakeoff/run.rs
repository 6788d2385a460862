//! One run, as a report shows it. All text in it is safe to show: it is on one line, with no secrets or terminal escapes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    conditions::Conditions,
    cost,
    join::Joined,
    receipts::Receipt,
    time::{self, Span, Waits},
    verdict,
};
use crate::{
    catalogue::CheckId,
    diagnose::{Cause, Diagnosis, Verdict},
    run::{self, Ending, EndingKind, Meters, QuotaLimits},
    text,
    trace::{Request, Tokens},
};

#[derive(Serialize)]
pub struct Run {
    /// Its receipt, or its trace if it has none.
    pub path: String,
    /// Which run of that trace it is, if the trace holds many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub group: String,
    pub verdict: Verdict,
    pub summary: String,
    pub causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Cause>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recovered: Vec<Cause>,
    /// Missing if it has no receipt.
    pub ending: Option<Ending>,
    pub models: Vec<String>,
    pub tokens: Option<Tokens>,
    /// Whether it used more than `tokens` and `cost` say: a request or a trace gave no count, or it is unfinished.
    pub counted_in_part: bool,
    /// US dollars.
    pub cost: Option<f64>,
    pub started: Option<Timestamp>,
    pub seconds: Option<f64>,
    pub waited_seconds: Option<f64>,
    pub model_seconds: Option<f64>,
    /// The traces, standard error and request log that were read.
    pub files: Vec<String>,
    #[serde(skip)]
    pub format: &'static str,
    #[serde(skip)]
    pub requests: Vec<Request>,
    #[serde(skip)]
    pub queued: Vec<Span>,
    #[serde(skip)]
    pub quota: Option<QuotaLimits>,
    #[serde(skip)]
    pub(super) conditions: Option<Arc<Conditions>>,
    /// Each of `models` by its real name, with as much of `tokens` as is known to be its own.
    #[serde(skip)]
    pub(super) tokens_by_model: BTreeMap<String, Tokens>,
    /// The keys that the profile lacks to price its tokens.
    #[serde(skip)]
    pub(super) missing_prices: Vec<String>,
    #[serde(skip)]
    pub(super) meters: Meters,
    /// Whether `path` is the real one, with nothing masked or replaced.
    #[serde(skip)]
    pub is_path_exact: bool,
}

impl Run {
    pub(super) fn of(Joined { mut receipt, traces }: Joined) -> Self {
        let Diagnosis {
            path,
            format,
            verdict,
            summary,
            mut causes,
            mut suspects,
            mut recovered,
            mut activity,
            files,
            ..
        } = verdict::of(receipt.as_mut(), traces);
        let conditions = receipt.as_mut().and_then(|receipt| receipt.conditions.take());
        let usage = receipt.as_ref().and_then(|receipt| receipt.usage.as_ref());

        let counts_are_missing = causes.iter().chain(&suspects).any(|cause| cause.id == CheckId::RUN_ZERO_USAGE);
        let tokens = usage.and_then(|usage| usage.tokens()).or(activity.tokens).filter(|_| !counts_are_missing);
        let is_unfinished = receipt.as_ref().is_some_and(Receipt::is_unfinished);
        let lacks_some = usage.map_or(activity.is_counted_in_part || is_unfinished, |usage| usage.unreported > 0);
        if activity.models.is_empty() {
            let models = conditions.iter().flat_map(|conditions| conditions.models());
            activity.models = models.map(|model| (model.into(), Tokens::default())).collect();
        }

        let waits = (!activity.requests.is_empty()).then(|| Waits::of(&activity.requests));
        let last_request = activity.requests.iter().map(|request| request.ended).max();
        let last_event = activity.started.zip(activity.seconds).and_then(|(first, seconds)| after(first, seconds));
        let started = receipt.as_ref().and_then(|receipt| receipt.started).or(activity.started);
        let ended = receipt.as_ref().and_then(|receipt| receipt.ended).or(last_event.max(last_request));
        let seconds = started.zip(ended).map(|(start, end)| Span { start, end }.seconds());
        let within_run = |part: f64| time::rounded(part.clamp(0.0, seconds.unwrap_or(f64::MAX)));
        let waited = waits.as_ref().map(Waits::queued_seconds).or(usage.map(|usage| usage.waited_seconds));
        // An agent's own figure includes its waits for the meter.
        let by_agent = activity.model_seconds.map(|seconds| seconds - waited.unwrap_or_default());

        for cause in causes.iter_mut().chain(&mut suspects).chain(&mut recovered) {
            cause.file = cause.file.as_deref().map(safe_line);
        }
        let labels = receipt.iter().flat_map(|receipt| run::masked_labels(&receipt.labels));
        let real_path = receipt.as_ref().map(Receipt::shown_path).or(files.first().map(PathBuf::as_path));
        let path = safe_line(&real_path.map_or(path.into(), Path::to_string_lossy));
        Self {
            is_path_exact: real_path.is_some_and(|real| real.as_os_str() == path.as_str()),
            path,
            sample: activity.sample.filter(|_| receipt.is_none()),
            labels: labels.map(|(name, value)| (one_line(&name), one_line(&value))).collect(),
            group: String::new(),
            verdict,
            summary,
            causes,
            suspects,
            recovered,
            models: activity.models.keys().map(|model| safe_line(model)).collect(),
            tokens,
            counted_in_part: lacks_some && tokens.is_some(),
            cost: activity.cost.filter(|dollars| *dollars > 0.0).map(cost::rounded),
            started,
            seconds: seconds.map(time::rounded),
            waited_seconds: waited.map(within_run),
            model_seconds: waits.as_ref().map(|waits| waits.model_seconds).or(by_agent).map(within_run),
            files: files.iter().unique().map(|file| safe_line(&file.to_string_lossy())).collect(),
            format: format.title,
            requests: activity.requests,
            queued: waits.unwrap_or_default().queued,
            quota: receipt.as_mut().and_then(|receipt| receipt.quota.take()),
            meters: receipt.as_mut().map(|receipt| std::mem::take(&mut receipt.meters)).unwrap_or_default(),
            ending: receipt.map(|receipt| Ending { reason: safe_line(&receipt.ending.reason), ..receipt.ending }),
            conditions,
            tokens_by_model: activity.models,
            missing_prices: Vec::new(),
        }
    }

    pub fn is_unfinished(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.kind == EndingKind::Unfinished)
    }

    /// Returns the one reason under which it is counted: its first cause, or why its verdict is unknown.
    pub fn reason(&self) -> Option<&'static str> {
        let ending = self.ending.as_ref().map(|ending| ending.kind);
        match (self.verdict, ending) {
            (Verdict::Fair, _) => None,
            (Verdict::Infra, _) => Some(self.causes.first().map_or("unknown", |cause| cause.id.as_str())),
            (_, Some(EndingKind::Unfinished)) => Some("unfinished"),
            (_, Some(EndingKind::Timeout)) => Some("timeout"),
            (_, Some(EndingKind::Interrupted | EndingKind::Signalled)) => Some("interrupted"),
            _ if self.suspects.is_empty() && self.ending.as_ref().is_some_and(|it| it.status != Some(0)) => {
                Some("failed")
            }
            _ => Some(self.suspects.first().map_or("no-evidence", |suspect| suspect.id.as_str())),
        }
    }

    pub fn span(&self) -> Option<Span> {
        let start = self.started?;
        Some(Span { start, end: after(start, self.seconds.unwrap_or_default())? })
    }
}

fn after(start: Timestamp, seconds: f64) -> Option<Timestamp> {
    start.checked_add(Duration::try_from_secs_f64(seconds).ok()?).ok()
}

pub fn safe_line(text: &str) -> String {
    one_line(&text::safe(text))
}

fn one_line(text: &str) -> String {
    text.replace(['\n', '\t'], " ")
}
