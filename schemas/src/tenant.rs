use std::fmt;

use crate::text::{Invalid, Name, text_enum};

text_enum! {
    /// Sandbox keys reach test networks only, live keys main networks only.
    Env { Sandbox = "sandbox", Live = "live" }
}

/// An org in one environment. All its orders are decided by one shard.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Tenant {
    pub org: Name,
    pub env: Env,
}

impl Tenant {
    /// Checks a name that a user gave.
    pub fn new(org: &str, env: Env) -> Result<Self, Invalid> {
        let plain = org.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !plain || !(1..=64).contains(&org.len()) {
            return Err(Invalid("an org's name is 1 to 64 letters, digits, dots, hyphens or underscores".into()));
        }
        Ok(Self { org: org.into(), env })
    }

    /// For a request that is about a whole shard.
    pub fn nobody() -> Self {
        Self { org: Name::default(), env: Env::Live }
    }

    /// The parts of an id for a name that is unique within this tenant.
    pub fn scope<'a>(&'a self, name: &'a str) -> [&'a [u8]; 3] {
        [self.org.as_bytes(), self.env.as_str().as_bytes(), name.as_bytes()]
    }

    /// The partition that Java's default partitioner picks for the key `org/env`.
    pub fn shard(&self, shards: i32) -> i32 {
        let key = [self.org.as_str(), self.env.as_str()].join("/");
        (murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED) & 0x7fff_ffff) as i32 % shards
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.org, self.env)
    }
}

/// Gives `tenant()` to records that have `org` and `env`.
macro_rules! has_tenant {
    ($($type:ty),+) => {$(
        impl $type {
            pub fn tenant(&self) -> $crate::Tenant {
                $crate::Tenant { org: $crate::Name::clone(&self.org), env: self.env }
            }
        }
    )+};
}

pub(crate) use has_tenant;
