//! A throwaway copy of this machine.
//!
//! [`init::run`] runs a program in new mount, pid, IPC and UTS namespaces, as the same user, where every file
//! system is an overlay whose writes go to memory. An overlay has inodes of its own, so the real machine's sockets and
//! named pipes lead nowhere. When the program ends, so do all its processes, and its writes vanish.
//!
//! It guards against accidents. A program that runs as root and sets out to escape can do so.

#![expect(clippy::disallowed_methods, reason = "it builds the copy in a tmpfs of its own, before anything runs there")]

mod accessed;
pub mod init;
mod layers;
mod namespaces;
mod network;
mod paths;
mod seccomp;
mod spec;
mod system;
mod written;

pub use accessed::{Access, AccessKind, accessed};
pub use network::PrivateNetwork;
pub use paths::{BINARY, holds, is_inside};
pub use spec::{Network, SandboxSpec};
pub use written::{WrittenPath, written, written_mounts};
