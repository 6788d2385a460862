//! A fix is data. One executor turns the same [`Change`] into the plan, the diff, the write, the journal and the undo.
//!
//! Edits are made to a [`Draft`] in memory. `plan` shows the draft; `apply` and `rollback` journal it and write it.

mod action;
mod diff;
mod draft;
mod edit;
mod entry;
mod fingerprint;
mod fix;
pub mod format;
mod in_place;
pub mod journal;
mod mark;
mod names;
mod node;
mod obstacle;
mod part;
mod record;
mod saved;
mod secrets;
pub mod shell;
mod transaction;
mod undo;
mod withheld;
mod write;
mod writers;

pub use action::{Action, Stage};
pub use diff::FileDiff;
pub use draft::Draft;
pub use edit::{Edit, Want};
pub use fix::{Change, Fix};
pub use format::Format;
pub use names::Names;
pub use node::Node;
pub use obstacle::obstacle;
pub use part::Part;
pub use record::Record;
pub use secrets::Secrets;
pub use transaction::{Companions, Transaction};
pub use withheld::Withheld;
