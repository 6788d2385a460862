//! What an agent asks of its model.

mod context;
mod output_cap;
mod served;

use super::{Check, CheckId};

pub const CHECKS: &[Check] =
    &[Check::new(CheckId::MODEL_OUTPUT_CAP, output_cap::probes), Check::new(CheckId::MODEL_CONTEXT, context::probes)];
