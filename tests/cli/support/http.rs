//! A web server on loopback that answers from a closure.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};
use serde_json::Value;

#[derive(Clone)]
pub struct Asked {
    /// Such as `POST /mcp`.
    pub target: String,
    /// In lower case.
    pub headers: String,
    pub json: Value,
    /// The lines before the body, as they were sent.
    pub head: Vec<String>,
    pub body: Vec<u8>,
}

/// Its address. `answer` writes the whole response; it lives as long as the test binary.
pub fn serve(answer: impl Fn(&Asked, &mut dyn Write) + Send + Sync + 'static) -> String {
    format!("http://{}", accept(move |mut stream| answer(&read(&mut stream), &mut stream)))
}

/// As [`serve`], with TLS for the name `localhost`. Also returns the certificate to trust.
pub fn serve_tls(answer: impl Fn(&Asked, &mut dyn Write) + Send + Sync + 'static) -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
    let address = accept(move |stream| {
        let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        if stream.conn.complete_io(&mut stream.sock).is_ok() {
            answer(&read(&mut stream), &mut stream);
            stream.conn.send_close_notify();
            let _ = stream.flush();
        }
    });
    (format!("https://localhost:{}", address.port()), made.cert.pem())
}

/// Has `handle` take each connection, on a thread of its own.
pub fn accept(handle: impl Fn(TcpStream) + Send + Sync + 'static) -> SocketAddr {
    let (listener, handle) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handle));
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            thread::spawn(move || handle(stream));
        }
    });
    address
}

pub fn read(stream: impl Read) -> Asked {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let headers = head.join("\n").to_lowercase();
    let length = headers.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = Vec::new();
    let _ = reader.take(length.unwrap_or(0)).read_to_end(&mut body);
    let target = head.first().and_then(|line| line.rsplit_once(' ')).unwrap_or_default().0.into();
    Asked { target, headers, json: serde_json::from_slice(&body).unwrap_or_default(), head, body }
}

/// `head` is the status, and any headers after it on lines of their own.
pub fn respond(out: &mut dyn Write, head: &str, body: impl ToString) {
    let _ = write!(out, "HTTP/1.1 {}\r\nconnection: close\r\n\r\n{}", head.replace('\n', "\r\n"), body.to_string());
}
