//! A quota as Redis holds it: a line of JSON with the state, then a record for each later operation. A record is the
//! server's time in decimal, a space, and the operation in postcard's encoding. Earlier releases also wrote records
//! with no time, which have that of the record before.
//!
//! Every client replays the same records through the same rule. So the server needs no copy of the rule, and a client
//! neither takes a lock nor retries, however many others there are.

use serde::{Deserialize, Serialize};

use super::legacy;
use crate::quota::{
    LeaseId, Notice,
    rule::{Micros, Operation, Outcome, State},
    store::{FORMAT, StateFlaw, decode},
};

/// How a log of our format starts.
pub const SIGNATURE: &str = r#"{"schema":3,"epoch":""#;
/// The signature and the epoch.
pub const HEAD: usize = SIGNATURE.len() + 13;

/// How far the server's clock may step back. State from further ahead is set aside.
const MAX_CLOCK_STEP: Micros = 60_000_000;

#[derive(Serialize, Deserialize)]
struct LogHeader<S> {
    schema: u32,
    /// New whenever the log is rewritten, which tells clients that their offsets are void.
    epoch: String,
    state: S,
}

/// The first line of a new log.
pub fn snapshot(state: &State) -> Vec<u8> {
    let snapshot = LogHeader { schema: FORMAT, epoch: LeaseId::random().to_string(), state };
    let mut line = serde_json::to_vec(&snapshot).expect("the state is plain data");
    line.push(b'\n');
    line
}

pub fn encode(operation: &Operation) -> Vec<u8> {
    postcard::to_extend(operation, Vec::with_capacity(96)).expect("an operation is plain data")
}

/// The state that a whole log comes to, if that is plausible at the time `now`.
pub fn read(log: &[u8], now: Micros) -> Result<State, StateFlaw> {
    let mut replica = Replica::default();
    let records = replica.restart(log)?;
    replica.replay(records)?;
    replica.plausible(now)?;
    Ok(replica.state)
}

pub struct Replayed {
    pub operation: Operation,
    pub outcome: Outcome,
    pub notices: Vec<Notice>,
}

/// One client's copy of the state.
#[derive(Default)]
pub struct Replica {
    pub state: State,
    /// How the log that it follows starts, or nothing.
    pub head: Vec<u8>,
    /// How much of that log it has replayed.
    pub offset: usize,
    /// The length at which it shortens that log. Each client picks another, so that they do not all do it at once.
    longest: usize,
}

impl Replica {
    /// Starts again from the first line of `log`, and returns the rest.
    pub fn restart<'a>(&mut self, log: &'a [u8]) -> Result<&'a [u8], StateFlaw> {
        let (first, rest) = log.split_at(memchr::memchr(b'\n', log).map_or(log.len(), |end| end + 1));
        let LogHeader { schema, mut state, .. } = decode(first, |snapshot: &LogHeader<State>| snapshot.schema)?;
        let signature = format!(r#"{{"schema":{schema},"epoch":""#);
        let head = first.get(..HEAD).filter(|head| head.starts_with(signature.as_bytes())).ok_or(StateFlaw::Garbage)?;
        state.old_format = (schema < FORMAT).then_some(schema);
        let enough = (24 << 10) + 4 * first.len();
        let longest = enough + LeaseId::random().0 as usize % enough;
        *self = Self { state, head: head.into(), offset: first.len(), longest };
        Ok(rest)
    }

    /// Replays `records`, and returns the last of them.
    pub fn replay(&mut self, mut records: &[u8]) -> Result<Option<Replayed>, StateFlaw> {
        self.offset += records.len();
        let mut last = None;
        while !records.is_empty() {
            let (digits, rest) = records.split_at(memchr::memchr(b' ', records).ok_or(StateFlaw::Garbage)?);
            let time = match digits {
                [] => self.state.stamp,
                _ => self.plausible(
                    str::from_utf8(digits).ok().and_then(|time| time.parse().ok()).ok_or(StateFlaw::Garbage)?,
                )?,
            };
            let operation;
            (operation, records) = self.take_operation(&rest[1..]).map_err(|_| StateFlaw::Garbage)?;
            let outcome = self.state.apply(&operation, time);
            last = Some(Replayed { operation, outcome, notices: self.state.take_notices() });
        }
        Ok(last)
    }

    /// Returns the operation at the start of `bytes`, and the rest.
    fn take_operation<'a>(&self, bytes: &'a [u8]) -> postcard::Result<(Operation, &'a [u8])> {
        if self.state.old_format.is_none() {
            return postcard::take_from_bytes(bytes);
        }
        let (operation, rest) = postcard::take_from_bytes::<legacy::Operation>(bytes)?;
        Ok((operation.into(), rest))
    }

    fn plausible(&self, now: Micros) -> Result<Micros, StateFlaw> {
        if self.state.stamp.saturating_sub(now) > MAX_CLOCK_STEP { Err(StateFlaw::Future) } else { Ok(now) }
    }

    pub fn is_long(&self) -> bool {
        self.offset > self.longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::{
        Holder,
        rule::{Call, Limits, TokenCounts},
    };

    /// The stored fixture of format 3 has no such records.
    #[test]
    fn the_records_of_a_relayed_request_keep_their_bytes() {
        let id = LeaseId(7);
        let tokens = TokenCounts::split(2, 3);
        let holder = Holder { pid: 4, host: None, followed: None };
        let call = Call { id, holder, tokens: Some(tokens), inside: Vec::new(), ttl: 6, weight: Some(2.0) };
        let acquire = Operation::Acquire { limits: Limits::default(), call, queue_ttl: None };
        assert_eq!(encode(&acquire), b"\0\0\0\0\0\0\0\0\0\x07\x08\0\0\x01\x05\x02\x03\0\x06\x01\0\0\0\0\0\0\0\x40\0");
        let settle = Operation::SettleCost { id, tokens, requests: 2.0 };
        assert_eq!(encode(&settle), b"\x09\x07\x05\x02\x03\0\0\0\0\0\0\0\x40");
    }
}
