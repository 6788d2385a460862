//! The agents' names. `build.rs` takes them from the directories of `src/agent/`, so that no list is kept by hand.

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! agents {
    ($($Variant:ident $name:ident),*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, Display)]
        #[serde(rename_all = "lowercase")]
        #[display("{}", self.as_str())]
        pub enum AgentName {
            $($Variant),*
        }

        impl AgentName {
            pub const ALL: [Self; [$(Self::$Variant),*].len()] = [$(Self::$Variant),*];

            /// Its name in a profile, which is also its command.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$Variant => stringify!($name)),*
                }
            }
        }
    };
}
include!(concat!(env!("OUT_DIR"), "/agents.rs"));
