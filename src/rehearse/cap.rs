//! The output cap that a request carries, against what the run needs.

use serde_json::{Value, json};

use crate::{
    api::{ModelRequest, ToolDefinition},
    check::{CheckId, Finding, Status},
};

/// A source file of 800 lines. Any coding task may need to write one.
const ORDINARY_CALL: u64 = 8000;
/// About the longest turn that has been seen to be cut off. It also fits in one argument of a shell.
const LONG_CALL: u64 = 24_000;

/// Returns the size of the call that the job makes. `need` is `run.output_tokens`.
pub fn longest_call(need: Option<u64>) -> u64 {
    need.unwrap_or(ORDINARY_CALL).min(LONG_CALL)
}

/// Returns `None` if `cap` is high enough.
pub fn judge(cap: Option<u64>, need: Option<u64>) -> Option<Finding> {
    let cap = cap?;
    let (status, consequence) = match need {
        Some(need) if cap < need => (Status::Fail, format!("and the profile needs {need}")),
        None if cap < ORDINARY_CALL => (Status::Fail, format!("so a tool call of {ORDINARY_CALL} is cut off")),
        None if cap < LONG_CALL => (Status::Warn, "which a long tool call may exceed".into()),
        _ => return None,
    };
    let message = format!("Requests cap the output at {cap} tokens, {consequence}.");
    Some(Finding::new(status, message).cause(CheckId::MODEL_OUTPUT_CAP))
}

pub fn describe(cap: Option<u64>) -> String {
    cap.map_or("no output cap".into(), |cap| format!("an output cap of {cap}"))
}

/// Returns what a finding's `seen` holds of a request.
pub fn on_the_wire(request: &ModelRequest) -> Value {
    let tools: Vec<_> = request.tools.iter().map(ToolDefinition::full_name).collect();
    json!({
        "dialect": request.api, "model": request.model, "streamed": request.streamed,
        "output_cap": request.output_cap, "tools": tools,
    })
}
