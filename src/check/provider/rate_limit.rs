//! The provider is turning requests away already.

use std::time::Duration;

use super::visit::{self, Answer, Visit};
use crate::{
    Result,
    agent::Agent,
    check::{Context, Finding, Probe},
    text::human,
};

/// claude-code gives up at once when it is told to wait longer, and codex may not retry without being told.
const RIDDEN_OUT: Duration = Duration::from_secs(60);

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(visit::probes(cx, judge))
}

fn judge(_: &Context, _: &dyn Agent, visit: &Visit) -> Finding {
    match &visit.answer {
        Ok(Answer { status: status @ (402 | 429), words, retry_after, .. }) => {
            let wait = retry_after.map(|wait| format!(" for another {}", human(wait))).unwrap_or_default();
            let message = format!("The provider turns requests away{wait}, with HTTP {status}.\n{words}");
            Finding::fail_if(retry_after.is_none_or(|wait| wait > RIDDEN_OUT), message)
                .advice("wait, raise the account's limit, or share it through `preflight quota run`")
        }
        Ok(answer) if answer.is_as_expected() => Finding::pass("The provider is not turning requests away."),
        Ok(Answer { status, .. }) => Finding::skip(format!(
            "HTTP {status} shows nothing of its limits; `provider.reachable` judges that answer."
        )),
        Err(_) => Finding::skip("The provider gave no answer."),
    }
}
