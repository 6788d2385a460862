//! A worker on another host, through the user's own OpenSSH.

mod binary;
mod client;
mod connection;
mod exchange;
mod refusal;
mod script;

pub use binary::Binary;
pub use client::{SshClient, SshOptions};
pub use exchange::{RemoteHost, with_host};
