//! Looks names up for the meter's own connections.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    task::{Context, Poll},
};

use hyper_util::client::legacy::connect::dns::Name;
use tower_service::Service;

#[derive(Clone, Copy)]
pub struct Resolver {
    /// Whether a name may lead to this machine or its link. claude-code's sandbox refuses a name that does, but behind a
    /// proxy it leaves the look-up to that proxy. So the meter must refuse it too.
    pub allows_local: bool,
}

fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_link_local() || address.is_unspecified(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unicast_link_local() || address.is_unspecified(),
    }
}

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let allows_local = self.allows_local || name.as_str() == "localhost";
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<_> = found.filter(|address| allows_local || !is_local(address.ip())).collect();
            if allowed.is_empty() {
                return Err(io::Error::other("its name leads to a local address, so add it to NO_PROXY"));
            }
            Ok(allowed.into_iter())
        })
    }
}
