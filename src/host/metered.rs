//! The marks that a meter leaves in its run's environment. A preflight inside that run must not take them for the
//! machine's own.

use std::path::Path;

/// The user's name in the address of a meter.
pub const PROXY_USER: &str = "preflight";
/// How the name of a run's directory starts. It holds the agents' shims, and is first on PATH.
pub const DIR_PREFIX: &str = "preflight-meter-";

pub fn is_meter_proxy(address: &str) -> bool {
    address.starts_with(&format!("http://{PROXY_USER}:")) && address.contains("@127.0.0.1:")
}

pub fn is_meter_dir(path: &Path) -> bool {
    meter_id(path).is_some()
}

/// Returns the id of the meter whose directory this is. Unlike its password, that is no secret.
pub fn meter_id(dir: &Path) -> Option<String> {
    dir.file_name()?.to_str()?.strip_prefix(DIR_PREFIX).map(String::from)
}
