//! A fix is data. One executor turns the same [`Change`] into the plan, the diff, the write, the journal and the undo.
//!
//! Edits are made to a [`Draft`] in memory. `plan` shows the draft; `apply` and `rollback` journal it and write it.

mod action;
mod delivered;
mod diff;
mod draft;
mod edit;
mod entry;
mod fingerprint;
mod fix;
pub mod format;
mod in_place;
pub mod journal;
mod names;
mod node;
mod obstacle;
mod part;
mod prune;
mod record;
mod saved;
mod secret_filter;
mod secret_hash;
mod secrets;
pub mod shell;
#[cfg(test)]
mod tests;
mod transaction;
mod undo;
mod write;
mod writers;

pub use action::{Action, Stage};
pub use delivered::{Deliveries, Divergence, is_same_value};
pub use diff::FileDiff;
pub use draft::Draft;
pub use edit::{Desired, Edit};
pub use entry::unmasked;
pub use fix::{Change, Fix};
pub use format::Format;
pub use names::RealPaths;
pub use node::Node;
pub use part::Part;
pub use prune::Pruning;
pub use record::Record;
pub use secret_filter::SecretFilter;
pub use secrets::Secrets;
pub use transaction::{StateRecords, Transaction};
