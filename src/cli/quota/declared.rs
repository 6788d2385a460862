//! The quotas that the command line's profile declares.

use crate::{
    Result, bail,
    host::Env,
    profile::{Profile, Selection},
    quota::Quota,
};

pub struct Quotas {
    pub profile: Profile,
    env: Env,
    offline: bool,
}

impl Quotas {
    pub fn load(selection: &Selection, offline: bool) -> Result<Self> {
        let env = Env::current();
        let profile = selection.for_quotas(&env)?;
        Ok(Self { profile, env, offline })
    }

    pub fn open(&self, name: &str) -> Result<Quota> {
        let quota = self.profile.quota_builder(name, &self.env)?.open()?;
        if self.offline && quota.is_shared() {
            bail!("{quota} is kept in Redis, which --offline puts out of reach");
        }
        Ok(quota)
    }
}
