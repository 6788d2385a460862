//! Which servers a program trusts, and TLS that follows those rules.

use std::{
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme, StreamOwned,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use serde::{Deserialize, Serialize};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

use super::HttpErrorKind;
use crate::host::{Env, fs};

/// Where the distributions keep their certificate authorities.
pub const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Returns Mozilla's authorities as one PEM file, for the programs of a machine that has none of its own.
pub fn built_in_pem() -> String {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(to_pem).collect()
}

pub fn to_pem(certificate: &CertificateDer) -> String {
    let body: String = certificate.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n")
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TlsRules {
    /// PEM files, or directories of them.
    pub authorities: Vec<PathBuf>,
    /// Whether Mozilla's authorities count too. They always do where `authorities` hold no certificate.
    pub has_built_in: bool,
    pub verification: Verification,
    pub identity: Option<ClientIdentity>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verification {
    /// As rustls does it.
    Strict,
    /// As OpenSSL and BoringSSL do it. They also trust an authority's own certificate on a server, and take a host's
    /// name from the subject.
    OpenSsl,
    Off,
}

/// The PEM files of a client certificate.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClientIdentity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsRules {
    /// Trusts the system's bundle or `$SSL_CERT_FILE`, and what `$SSL_CERT_DIR` and `variables` name.
    pub fn of_system(env: &Env, variables: &[&str]) -> Self {
        let system = || SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|bundle| fs::is_visible(bundle));
        let bundle = env.non_empty("SSL_CERT_FILE").map(PathBuf::from).or_else(system);
        let rules = Self { authorities: Vec::from_iter(bundle), has_built_in: false, ..Self::built_in() };
        rules.adding(env, &["SSL_CERT_DIR"]).adding(env, variables)
    }

    pub fn built_in() -> Self {
        Self { authorities: Vec::new(), has_built_in: true, verification: Verification::Strict, identity: None }
    }

    /// Also trusts the files and directories that these variables name.
    pub fn adding(mut self, env: &Env, variables: &[&str]) -> Self {
        self.authorities
            .extend(variables.iter().filter_map(|name| env.non_empty(name)).flat_map(std::env::split_paths));
        self
    }

    /// Says why a handshake failed. Where only rustls would object, the kind is `Unsupported`.
    pub(super) fn explain(&self, error: &Error) -> (HttpErrorKind, String) {
        use AlertDescription::{
            BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA,
        };
        use CertificateError::{ExpiredContext, NotValidForNameContext, NotValidYetContext, UnknownIssuer};
        let kind = match error {
            Error::InvalidMessage(_) => return (HttpErrorKind::Connection, "it does not speak TLS".into()),
            Error::AlertReceived(
                BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown | UnknownCA,
            ) => {
                let given = if self.identity.is_some() { "refuses the" } else { "wants a" };
                return (HttpErrorKind::ClientCertificate, format!("it {given} client certificate"));
            }
            _ if self.verification == Verification::Strict => HttpErrorKind::Certificate,
            Error::InvalidCertificate(NotValidForNameContext { expected: ServerName::DnsName(_), presented })
                if presented.is_empty() =>
            {
                HttpErrorKind::Unsupported
            }
            Error::InvalidCertificate(
                UnknownIssuer | ExpiredContext { .. } | NotValidYetContext { .. } | NotValidForNameContext { .. },
            ) => HttpErrorKind::Certificate,
            _ => HttpErrorKind::Unsupported,
        };
        (kind, error.to_string())
    }

    pub fn config(&self) -> Result<ClientConfig, Error> {
        let trusted: Vec<_> = self.authorities.iter().flat_map(|path| certificates_at(path)).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        if self.has_built_in || roots.is_empty() {
            roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let strict = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        let strict = strict.expect("there are roots, and no lists of revocations");
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { strict, trusted, mode: self.verification }));
        let Some(identity) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = fs::read(&identity.key).ok().flatten().and_then(|pem| PrivateKeyDer::from_pem_slice(&pem).ok());
        let key = key.ok_or_else(|| Error::General(format!("{} holds no unencrypted key", identity.key.display())))?;
        builder.with_client_auth_cert(certificates_at(&identity.certificate), key)
    }
}

/// Reads a PEM file, or a directory of them. What cannot be read is passed over, as TLS libraries do.
fn certificates_at(path: &Path) -> Vec<CertificateDer<'static>> {
    let files = fs::list(path).ok().filter(|files| !files.is_empty()).unwrap_or(vec![path.into()]);
    let texts = files.iter().filter_map(|file| fs::read(file).ok()?);
    texts.flat_map(|pem| CertificateDer::pem_slice_iter(&pem).map_while(Result::ok).collect::<Vec<_>>()).collect()
}

#[derive(Debug)]
struct Verifier {
    strict: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
    mode: Verification,
}

impl Verifier {
    /// Returns `Ok` if OpenSSL would accept a certificate that rustls has refused with `error`.
    fn reconsider(&self, error: Error, certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
        let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else { return Err(error) };
        match &error {
            // rustls has checked its dates by now. `openssl req -x509` makes such certificates.
            Error::InvalidCertificate(CertificateError::Other(other))
                if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                if self.trusted.iter().any(|trusted| trusted == certificate) {
                    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
                        .or_else(|error| self.reconsider(error, certificate, name))
                } else if parsed.issuer() == parsed.subject() {
                    Err(CertificateError::UnknownIssuer.into())
                } else {
                    Err(error)
                }
            }
            // The name is checked last, so the certificate is trusted.
            Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                expected: ServerName::DnsName(host),
                presented,
            }) if presented.is_empty() && has_common_name(parsed.subject(), host.as_ref()) => Ok(()),
            _ => Err(error),
        }
    }
}

/// Whether the DER of a subject holds this common name, as a UTF8String or a PrintableString.
fn has_common_name(subject: &[u8], host: &str) -> bool {
    const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];
    [0x0c, 0x13].into_iter().any(|kind| {
        let attribute = [&COMMON_NAME[..], &[kind, host.len() as u8], host.as_bytes()].concat();
        memchr::memmem::find(subject, &attribute).is_some()
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match (self.strict.verify_server_cert(certificate, intermediates, name, ocsp, now), self.mode) {
            (Err(_), Verification::Off) => Ok(ServerCertVerified::assertion()),
            (Err(error), Verification::OpenSsl) => {
                self.reconsider(error, certificate, name).map(|()| ServerCertVerified::assertion())
            }
            (verdict, _) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}

/// ureq's own connector takes no verifier, and cannot add authorities to Mozilla's.
impl<In: Transport> Connector<In> for TlsRules {
    type Out = Either<In, TlsStream>;

    fn connect(&self, details: &ConnectionDetails, below: Option<In>) -> Result<Option<Self::Out>, ureq::Error> {
        let below = match below {
            Some(below) if details.needs_tls() && !below.is_tls() => below,
            plain => return Ok(plain.map(Either::A)),
        };
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = ServerName::try_from(host).map_err(|error| ureq::Error::BadUri(error.to_string()))?;
        let mut connection = ClientConnection::new(self.config()?.into(), name)?;
        let mut socket = TransportAdapter::new(below.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        connection.complete_io(&mut socket)?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Either::B(TlsStream { stream: StreamOwned::new(connection, socket), buffers })))
    }
}

#[derive(derive_more::Debug)]
#[debug("TlsStream")]
pub struct TlsStream {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl Transport for TlsStream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let sent = self.stream.write_all(&self.buffers.output()[..amount]).and_then(|()| self.stream.flush());
        if sent.is_err() && self.stream.conn.read_tls(&mut self.stream.sock).is_ok() {
            // A server that hangs up over a client certificate has said so in an alert.
            self.stream.conn.process_new_packets()?;
        }
        Ok(sent?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
