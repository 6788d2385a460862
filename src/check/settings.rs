//! A constant for each setting of each check, such as [`git_lock::STALE`], for `Profile::setting` to read.
//!
//! `build.rs` makes them from the `[settings]` of the pages, in which a line is `KEY = DEFAULT # RUST TYPE`.

use std::path::PathBuf;

use bytesize::ByteSize;
use derive_more::Display;
use serde::Deserialize;

use crate::{
    catalogue::CheckId,
    profile::{AgentName, CheckSetting},
    text::Period,
};

include!(concat!(env!("OUT_DIR"), "/settings.rs"));

/// How the run is meant to pay for its model.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Billing {
    Any,
    Key,
    Subscription,
}

/// A way in which a run gets started. Its text follows a verb, as in "it is found …".
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    #[display("in a login shell")]
    Login,
    #[display("in `ssh host cmd`")]
    Ssh,
    #[display("in a service")]
    Service,
    /// Where a person installs things, and sees them work. Its start-up files can be slow, so it is asked last.
    #[serde(skip)]
    #[display("at a terminal")]
    Terminal,
}
