//! The records of a log of format 1 or 2, in which tokens are one number and every call is one request. They are
//! stored by position, so nothing here may be added, removed or moved.

use std::num::NonZeroU64;

use serde::Deserialize;

use crate::quota::{
    Holder, LeaseId,
    rule::{self, ByKind, Micros},
};

#[derive(Deserialize)]
pub enum Operation {
    Acquire { limits: Limits, call: Call, queue_ttl: Option<Micros> },
    End { id: LeaseId, used: Option<u64> },
    Renew(Vec<LeaseId>),
    Hold(Micros),
    Look(Limits),
    Reset,
    Retry { limits: Limits, call: Call, queue_ttl: Option<Micros>, age: Micros },
    Rejoin { limits: Limits, call: Call, reserved: u64, age: Micros },
    Settle { id: LeaseId, parts: Vec<UsagePart>, is_complete: bool },
}

#[derive(Deserialize)]
pub struct Limits {
    tokens: Option<NonZeroU64>,
    requests: Option<NonZeroU64>,
    concurrency: Option<u32>,
    estimate: Option<u64>,
    window: Micros,
    max_debt: Micros,
}

#[derive(Deserialize)]
pub struct Call {
    id: LeaseId,
    holder: Holder,
    tokens: Option<u64>,
    inside: Vec<LeaseId>,
    ttl: Micros,
}

#[derive(Deserialize)]
pub struct UsagePart {
    source: u64,
    tokens: u64,
}

impl From<Operation> for rule::Operation {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Acquire { limits, call, queue_ttl } => {
                Self::Acquire { limits: limits.into(), call: call.into(), queue_ttl }
            }
            Operation::End { id, used } => Self::End { id, used: used.map(ByKind::only_total) },
            Operation::Renew(ids) => Self::Renew(ids),
            Operation::Hold(time) => Self::Hold(time),
            Operation::Look(limits) => Self::Look(limits.into()),
            Operation::Reset => Self::Reset,
            Operation::Retry { limits, call, queue_ttl, age } => {
                Self::Retry { limits: limits.into(), call: call.into(), queue_ttl, age }
            }
            Operation::Rejoin { limits, call, reserved, age } => {
                Self::Rejoin { limits: limits.into(), call: call.into(), reserved: ByKind::only_total(reserved), age }
            }
            Operation::Settle { id, parts, is_complete } => {
                Self::Settle { id, parts: parts.into_iter().map(Into::into).collect(), is_complete }
            }
        }
    }
}

impl From<Limits> for rule::Limits {
    fn from(Limits { tokens, requests, concurrency, estimate, window, max_debt }: Limits) -> Self {
        Self { tokens: ByKind::only_total(tokens), requests, concurrency, estimate, window, max_debt }
    }
}

impl From<Call> for rule::Call {
    fn from(Call { id, holder, tokens, inside, ttl }: Call) -> Self {
        Self { id, holder, tokens: tokens.map(ByKind::only_total), inside, ttl, weight: None }
    }
}

impl From<UsagePart> for rule::UsagePart {
    fn from(UsagePart { source, tokens }: UsagePart) -> Self {
        Self { source, tokens: ByKind::only_total(tokens) }
    }
}
