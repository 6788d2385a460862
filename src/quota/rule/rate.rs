//! A budget that refills evenly, once a window.

use std::num::NonZeroU64;

pub type Micros = u64;

/// Replicas must agree to the bit, so this keeps to the arithmetic that IEEE 754 fixes exactly.
#[derive(Debug, Clone, Copy)]
pub struct Rate {
    /// `None` is no limit.
    budget: Option<f64>,
    window: f64,
}

impl Rate {
    pub fn new(budget: Option<NonZeroU64>, window: Micros) -> Self {
        Self { budget: budget.map(|budget| budget.get() as f64), window: window.max(1) as f64 }
    }

    /// What is still owed after `elapsed`, of a debt that may take at most `longest` to refill.
    pub fn refill(self, owed: f64, elapsed: Micros, longest: Micros) -> f64 {
        let Some(budget) = self.budget else { return 0.0 };
        let over = |time: Micros| budget * (time as f64 / self.window);
        (owed.min(over(longest)) - over(elapsed)).max(0.0)
    }

    /// How much must be free before a call of this size may go: for a call above the budget, all of it.
    pub fn needed(self, size: f64) -> f64 {
        self.budget.map_or(0.0, |budget| budget.min(size))
    }

    /// How long until `needed` is free.
    pub fn delay(self, owed: f64, needed: f64) -> Micros {
        self.budget.map_or(0, |budget| ((owed - (budget - needed)) / budget * self.window).ceil() as Micros)
    }

    /// What is free now, or below zero, the debt.
    pub fn available(self, owed: f64) -> Option<i64> {
        self.budget.map(|budget| (budget - owed).floor() as i64)
    }
}
