//! A quota's budgets: one for requests, and three for tokens.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Which tokens a budget counts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TokenKind {
    Total,
    Input,
    Output,
}

impl TokenKind {
    pub const ALL: [Self; 3] = [Self::Total, Self::Input, Self::Output];
}

/// One of the budgets that refill.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Bucket {
    Tokens(TokenKind),
    Requests,
}

impl Bucket {
    pub const ALL: [Self; 4] = [
        Self::Tokens(TokenKind::Total),
        Self::Tokens(TokenKind::Input),
        Self::Tokens(TokenKind::Output),
        Self::Requests,
    ];
}

/// A value for each budget of tokens.
///
/// In JSON it is a list of the three, or the total alone if the others are unset, as it always is in formats 1 and 2.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ByKind<T> {
    pub total: T,
    pub input: T,
    pub output: T,
}

/// What a call takes of each budget of tokens.
pub type TokenCounts = ByKind<u64>;

impl<T> ByKind<T> {
    pub fn from_fn(mut value: impl FnMut(TokenKind) -> T) -> Self {
        Self { total: value(TokenKind::Total), input: value(TokenKind::Input), output: value(TokenKind::Output) }
    }
}

impl<T: Default> ByKind<T> {
    /// The value for a quota that limits neither input nor output apart.
    pub fn only_total(total: T) -> Self {
        Self { total, ..Self::default() }
    }
}

impl TokenCounts {
    /// Tokens that may be input or output in any proportion, and so count in full as each.
    pub fn unsplit(total: u64) -> Self {
        Self { total, input: total, output: total }
    }

    pub fn split(input: u64, output: u64) -> Self {
        Self { total: input.saturating_add(output), input, output }
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self::from_fn(|kind| self[kind].saturating_add(other[kind]))
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self::from_fn(|kind| self[kind].saturating_sub(other[kind]))
    }

    pub fn max_each(self, other: Self) -> Self {
        Self::from_fn(|kind| self[kind].max(other[kind]))
    }

    /// Takes from both what they have in common.
    pub fn offset(&mut self, other: &mut Self) {
        (*self, *other) = (self.saturating_sub(*other), other.saturating_sub(*self));
    }
}

impl<T> Index<TokenKind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: TokenKind) -> &T {
        match kind {
            TokenKind::Total => &self.total,
            TokenKind::Input => &self.input,
            TokenKind::Output => &self.output,
        }
    }
}

impl<T> IndexMut<TokenKind> for ByKind<T> {
    fn index_mut(&mut self, kind: TokenKind) -> &mut T {
        match kind {
            TokenKind::Total => &mut self.total,
            TokenKind::Input => &mut self.input,
            TokenKind::Output => &mut self.output,
        }
    }
}

impl<T: Serialize + Default + PartialEq> Serialize for ByKind<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() && self.input == T::default() && self.output == T::default() {
            return self.total.serialize(serializer);
        }
        (&self.total, &self.input, &self.output).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for ByKind<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Json<T> {
            Total(T),
            Each(T, T, T),
        }
        if !deserializer.is_human_readable() {
            let (total, input, output) = Deserialize::deserialize(deserializer)?;
            return Ok(Self { total, input, output });
        }
        Ok(match Json::deserialize(deserializer)? {
            Json::Total(total) => Self::only_total(total),
            Json::Each(total, input, output) => Self { total, input, output },
        })
    }
}
