//! Whether a program that has an agent's name is that agent, or something that starts it in a way of its own.

use std::path::Path;

use super::program::{LARGE, digest_of_executable};
use crate::{
    agent::Installation,
    host::{forwarder, fs},
};

/// How many scripts in a row are followed.
const MAX_FORWARDERS: usize = 4;

pub enum Provenance {
    /// It is the agent's own installation, which its version describes.
    Installed,
    /// It is a binary of the agent that was copied into place, with this digest.
    Standalone(Option<String>),
    /// It may give the agent any flags and variables. This is its digest.
    Wrapper(Option<String>),
}

impl Provenance {
    pub fn of(install: &Installation) -> Self {
        let Some(mut program) = install.program.clone() else { return Self::Installed };
        for _ in 0..MAX_FORWARDERS {
            if install.stated_version(&program).is_some() {
                return Self::Installed;
            }
            let Some(target) = forwarder::target(&program) else { break };
            program = target;
        }
        // A version manager's shim is a link to the manager, which has another name.
        let real = fs::canonical(&program);
        let is_named = real.file_name().is_some_and(|name| name.to_string_lossy().starts_with(install.agent.as_str()));
        let digest = digest_of_executable(&program);
        if is_named && size(&program) > LARGE { Self::Standalone(digest) } else { Self::Wrapper(digest) }
    }
}

fn size(path: &Path) -> u64 {
    fs::metadata(path).ok().flatten().map_or(0, |found| found.len())
}
