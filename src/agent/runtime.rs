//! Which servers the JavaScript runtimes trust. Each agent's own rules for proxies are in its `account.rs`.

use super::find_version;
use crate::host::{
    Command, Env,
    http::{HttpClient, ProxyRules, TlsRules, Verification},
};

pub const EXTRA_AUTHORITIES: &str = "NODE_EXTRA_CA_CERTS";

/// Both runtimes add the extra authorities, which node reads as it starts, and may later be told to verify nothing.
pub fn client(proxies: ProxyRules, tls: TlsRules, started_in: &Env, env: &Env) -> HttpClient {
    let is_off = env.get("NODE_TLS_REJECT_UNAUTHORIZED") == Some("0");
    let verification = if is_off { Verification::Off } else { Verification::OpenSsl };
    let tls = TlsRules { verification, ..tls.adding(started_in, &[EXTRA_AUTHORITIES]) };
    HttpClient { proxies, tls, ca_variable: EXTRA_AUTHORITIES }
}

/// The system's authorities as OpenSSL finds them: `$SSL_CERT_FILE` replaces the bundle, and not the directory.
pub fn system_authorities(env: &Env) -> TlsRules {
    let mut tls = TlsRules::of_system(env, &[]);
    if env.non_empty("SSL_CERT_FILE").is_some() && env.non_empty("SSL_CERT_DIR").is_none() {
        tls.authorities.push("/etc/ssl/certs".into());
    }
    tls
}

/// Bun trusts Mozilla's authorities and the system's.
pub fn bun_authorities(env: &Env) -> TlsRules {
    TlsRules { has_built_in: true, ..system_authorities(env) }
}

/// node trusts only Mozilla's authorities, unless it is told otherwise.
pub fn node_authorities(env: &Env) -> TlsRules {
    let has_option = |option| env.get("NODE_OPTIONS").unwrap_or_default().split_whitespace().any(|word| word == option);
    if has_option("--use-openssl-ca") {
        system_authorities(env)
    } else if has_option("--use-system-ca") || env.get("NODE_USE_SYSTEM_CA") == Some("1") && reads_use_system_ca(env) {
        bun_authorities(env)
    } else {
        TlsRules::built_in()
    }
}

/// node 22.19 and 24.6 were the first to read `$NODE_USE_SYSTEM_CA`.
fn reads_use_system_ca(env: &Env) -> bool {
    let output = Command::new("node", env).arg("--version").run().ok().and_then(|exit| exit.success().ok());
    let version = output.and_then(|output| find_version(&output)).map(|version| (version.major, version.minor));
    matches!(version, Some((22, 19..) | (24, 6..) | (25.., _)))
}
