//! The cost of a run whose record prices each call.

use super::{
    event::{Event, EventSink},
    tokens::Tokens,
};

/// A sum that is emitted only if every call had a price, since a part would pass for the whole.
#[derive(Default)]
pub struct CostSum {
    dollars: f64,
    has_unpriced: bool,
}

impl CostSum {
    /// Adds a call. Programs write a cost of 0 for a model whose price they do not know.
    pub fn add(&mut self, tokens: Tokens, dollars: Option<f64>) {
        match dollars {
            Some(dollars) if dollars > 0.0 => self.dollars += dollars,
            _ => self.has_unpriced |= tokens.total() > 0,
        }
    }

    /// Adds work that the record does not price at all.
    pub fn add_unknown(&mut self) {
        self.has_unpriced = true;
    }

    pub fn emit(&self, sink: &mut dyn EventSink) {
        if self.dollars > 0.0 && !self.has_unpriced {
            sink.emit(Event::Cost(self.dollars));
        }
    }
}
