//! Counts of tokens, with one meaning for every vendor.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::json::Json;
use crate::api::ReportedUsage;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    /// All input, cached or not.
    pub input: u64,
    /// The part of `input` that was read from a cache.
    pub cached: u64,
    /// All output, reasoning included.
    pub output: u64,
}

impl Tokens {
    /// Reads either vendor's `usage`. OpenAI counts cached tokens as part of the input, and Anthropic beside it.
    pub fn of(usage: Json) -> Option<Self> {
        let fields = usage.object();
        let count = |key| fields.get(key).count();
        let read = count("cache_read_input_tokens");
        usage.is_some().then(|| Self {
            input: count("input_tokens").saturating_add(read).saturating_add(count("cache_creation_input_tokens")),
            cached: read.max(count("cached_input_tokens")),
            output: count("output_tokens"),
        })
    }

    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            input: self.input.saturating_sub(earlier.input),
            cached: self.cached.saturating_sub(earlier.cached),
            output: self.output.saturating_sub(earlier.output),
        }
    }
}

impl From<ReportedUsage> for Tokens {
    fn from(ReportedUsage { input, cached, output }: ReportedUsage) -> Self {
        Self { input, cached, output }
    }
}

impl Add for Tokens {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            input: self.input.saturating_add(more.input),
            cached: self.cached.saturating_add(more.cached),
            output: self.output.saturating_add(more.output),
        }
    }
}
