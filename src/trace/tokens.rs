//! Counts of tokens, with one meaning for every vendor.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::json::Json;
use crate::api::ReportedUsage;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tokens {
    /// All input, cached or not.
    pub input: u64,
    /// The part of `input` that was read from a cache.
    pub cached: u64,
    /// The part of `input` that was written to one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write: u64,
    /// All output, reasoning included.
    pub output: u64,
}

impl Tokens {
    /// Reads either vendor's `usage`. OpenAI counts cached tokens as part of the input, and Anthropic beside it.
    pub fn of(usage: Json) -> Option<Self> {
        let fields = usage.object();
        let count = |key| fields.get(key).count();
        let (read, written) = (count("cache_read_input_tokens"), count("cache_creation_input_tokens"));
        usage.is_some().then(|| Self {
            input: count("input_tokens").saturating_add(read).saturating_add(written),
            cached: read.max(count("cached_input_tokens")),
            cache_write: written.max(count("cache_write_input_tokens")),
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
            cache_write: self.cache_write.saturating_sub(earlier.cache_write),
            output: self.output.saturating_sub(earlier.output),
        }
    }
}

pub fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl From<ReportedUsage> for Tokens {
    fn from(ReportedUsage { input, cached, cache_write, output }: ReportedUsage) -> Self {
        Self { input, cached, cache_write, output }
    }
}

impl Add for Tokens {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            input: self.input.saturating_add(more.input),
            cached: self.cached.saturating_add(more.cached),
            cache_write: self.cache_write.saturating_add(more.cache_write),
            output: self.output.saturating_add(more.output),
        }
    }
}
