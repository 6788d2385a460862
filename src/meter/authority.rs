//! The certificate authority of one run.
//!
//! It may vouch for the providers' hosts alone. It signs one certificate for them all, and its key is then dropped.

use std::{net::IpAddr, sync::Arc, time::Duration};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustix::rand::{GetRandomFlags, getrandom};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::{Result, error::ErrorContext};

const DAY: Duration = Duration::from_secs(24 * 3600);
const FAILED: &str = "cannot make the run's certificates";

/// Returns a word that nobody can guess.
pub fn new_token() -> Result<String> {
    let mut token = [0; 16];
    getrandom(&mut token, GetRandomFlags::empty()).context(|| "cannot make the run's token")?;
    Ok(hex::encode(token))
}

pub struct Authority {
    /// Its certificate, for the run to trust.
    pub pem: String,
    pub acceptor: TlsAcceptor,
}

impl Authority {
    /// `hosts` are names or addresses, and at least one is a name.
    pub fn new(hosts: Vec<String>) -> Result<Self> {
        let new_key = || KeyPair::generate().context(|| FAILED);
        let mut own = params("preflight meter, for one run", Vec::new())?;
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        own.name_constraints = Some(constraints(&hosts));
        let issuer = CertifiedIssuer::self_signed(own, new_key()?).context(|| FAILED)?;

        // Python 3.13 refuses a certificate that does not name its issuer's key.
        let mut server = params("preflight meter", hosts)?;
        server.is_ca = IsCa::ExplicitNoCa;
        server.use_authority_key_identifier_extension = true;
        server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let certificate = server.signed_by(&key, &issuer).context(|| FAILED)?;

        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key))
            .context(|| FAILED)?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Self { pem: issuer.pem(), acceptor: Arc::new(config).into() })
    }
}

fn params(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts).context(|| FAILED)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = std::time::SystemTime::now();
    params.not_before = (now - DAY).into();
    params.not_after = (now + 365 * DAY).into();
    Ok(params)
}

/// A kind of name that has no permitted subtree is not constrained at all, so addresses may have to be excluded.
fn constraints(hosts: &[String]) -> NameConstraints {
    let network = |address, prefix| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix));
    let permitted = hosts.iter().map(|host| match host.parse::<IpAddr>() {
        Ok(address) => network(address, if address.is_ipv4() { 32 } else { 128 }),
        Err(_) => GeneralSubtree::DnsName(host.trim_start_matches("*.").into()),
    });
    let mut excluded = Vec::new();
    if hosts.iter().all(|host| host.parse::<IpAddr>().is_err()) {
        excluded = vec![network([0u8; 4].into(), 0), network([0u8; 16].into(), 0)];
    }
    NameConstraints { permitted_subtrees: permitted.collect(), excluded_subtrees: excluded }
}
