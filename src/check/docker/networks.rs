//! Docker has too few subnets left for the sandboxes that run at once.

use super::{AddressPool, docker, info, probe};
use crate::{
    Result,
    check::{CheckId, Context, Finding, Probe, settings},
    text,
};

/// 172.17.0.0/16 to 172.31.0.0/16, and 192.168.0.0/16 in sixteen parts.
const DEFAULT_SUBNETS: u64 = 31;

impl AddressPool {
    /// Every network takes an IPv4 subnet, so a pool of IPv6 adds none.
    fn subnets(&self) -> Option<u64> {
        let (_, prefix) = self.base.split_once('/').filter(|(address, _)| !address.contains(':'))?;
        1_u64.checked_shl(self.size.saturating_sub(prefix.parse().ok()?))
    }
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let Some(parallel) = cx.profile.stated(&settings::docker_networks::PARALLEL)? else { return Ok(Vec::new()) };
    let observe = move || {
        let capacity = match info(cx)?.default_address_pools.as_deref() {
            None | Some([]) => DEFAULT_SUBNETS,
            Some(pools) => pools.iter().filter_map(AddressPool::subnets).fold(0, u64::saturating_add),
        };
        let used = docker(cx, &["network", "ls", "--quiet", "--filter", "driver=bridge"])?.success()?.lines().count();
        let left = capacity.saturating_sub(used as u64);
        let has = format!(
            "the address pools hold {capacity} subnets, and with {} {left} are left",
            text::count(used, "network")
        );
        Ok(match left >= parallel {
            true => Finding::pass(text::sentence(&has)),
            false => Finding::fail(format!("{parallel} sandboxes could not run at once: {has}."))
                .advice("docker network prune, or set smaller subnets under default-address-pools in daemon.json"),
        })
    };
    Ok(vec![probe(cx, "address pools", observe).explained_by_any(CheckId::DOCKER_DAEMON)])
}
