//! What lies between the machine and a provider.

mod certificates;
mod clock;
mod proxy;

use super::{Check, CheckId};

pub const CHECKS: &[Check] = &[
    Check::new(CheckId::NET_PROXY, proxy::probes),
    Check::new(CheckId::NET_CERTIFICATES, certificates::probes),
    Check::new(CheckId::NET_CLOCK, clock::probes),
];

/// Each runtime reads some of these, and none reads them all.
pub const AUTHORITY_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "SSL_CERT_DIR",
];
