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

/// `run.output_tokens`.
#[derive(Clone, Copy)]
pub struct Need(pub Option<u64>);

impl Need {
    /// The size of the call that the job makes.
    pub fn longest_call(self) -> u64 {
        self.0.unwrap_or(ORDINARY_CALL).min(LONG_CALL)
    }

    /// `None` if the cap is high enough.
    pub fn judge(self, cap: Option<u64>) -> Option<Finding> {
        let cap = cap?;
        let (status, consequence) = match self.0 {
            Some(need) if cap < need => (Status::Fail, format!("and the profile needs {need}")),
            None if cap < ORDINARY_CALL => (Status::Fail, format!("so a tool call of {ORDINARY_CALL} is cut off")),
            None if cap < LONG_CALL => (Status::Warn, "which a long tool call may exceed".into()),
            _ => return None,
        };
        Some(
            Finding::new(status, format!("Requests cap the output at {cap} tokens, {consequence}."))
                .cause(CheckId::MODEL_OUTPUT_CAP),
        )
    }
}

pub fn describe(cap: Option<u64>) -> String {
    cap.map_or("no output cap".into(), |cap| format!("an output cap of {cap}"))
}

pub fn on_the_wire(request: &ModelRequest) -> Value {
    json!({
        "dialect": request.api, "model": request.model, "streamed": request.streamed,
        "output_cap": request.output_cap, "tools": request.tools.iter().map(ToolDefinition::full_name).collect::<Vec<_>>(),
    })
}
