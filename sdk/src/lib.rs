//! Write a [`Policy`] for brokerguard: a struct that holds its settings, and a function per rule.
//!
//! ```
//! use brokerguard_sdk::prelude::*;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct HotTopics {
//!     limit: Size,
//! }
//!
//! impl Default for HotTopics {
//!     fn default() -> Self {
//!         Self { limit: Size::mib(50) }
//!     }
//! }
//!
//! impl Policy for HotTopics {
//!     fn describe(&self, policy: &mut Manifest<Self>) {
//!         policy.reads(["kafka.topic.io"]);
//!         policy.rule("hot-topic", Self::hot_topic).summary("A topic takes more than its share");
//!     }
//! }
//!
//! impl HotTopics {
//!     fn hot_topic(&self, round: &Round) -> Judged {
//!         let rates = round.query("kafka.topic.io").matching("direction", "in").rate();
//!         for row in rates.sum_by(["topic"]).above(self.limit).rows()? {
//!             let summary = format!("{} takes {}", row.label("topic"), human::rate(row.value));
//!             round.report(Finding::new(summary).labels(&row.labels));
//!         }
//!         Ok(())
//!     }
//! }
//!
//! export!(HotTopics);
//!
//! // This test needs no WebAssembly.
//! let mut bench = brokerguard_sdk::testing::Bench::new(HotTopics::default());
//! bench.ramp("kafka.topic.io", [("topic", "orders"), ("direction", "in")], Size::mib(80));
//! assert_eq!(bench.run(minutes(1)).finding("hot-topic").summary, "orders takes 80 MiB/s");
//! ```
//!
//! In every round, a rule reports each [`Finding`] that is true and each [`Wish`] that it has. The
//! host, which is the agent, fires and resolves alerts and applies and undoes actions. If data is
//! missing, `?` makes the rule undecided, and the host leaves its findings and wishes as they are.

mod bean;
mod events;
mod finding;
mod gap;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod guest;
mod host;
pub mod human;
mod labels;
mod loading;
mod manifest;
mod memory;
mod query;
mod ratio;
mod round;
mod settings;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod throttle;
mod topics;
mod units;
mod wish;
mod worst;

pub use bean::Bean;
pub use events::{Event, EventKind, Events};
pub use finding::{Alert, Finding, Severity};
pub use gap::Gap;
pub use labels::Labels;
pub use loading::{File, Loading, Series};
pub use manifest::{Manifest, Output, Rule};
pub use query::{Answer, Point, Query, Row};
pub use ratio::Ratio;
pub use round::{Judged, Level, Node, Round, Unknown};
use serde::{Serialize, de::DeserializeOwned};
pub use settings::{Invalid, require};
pub use throttle::{Limit, Outlook, Steering, Throttle};
pub use topics::TopicSetting;
pub use units::{Period, Size, hours, minutes, seconds};
pub use wish::{Action, ActionKind, ActionState, Client, Pool, Wish};
pub use worst::Case;

/// The items that nearly every policy needs.
pub mod prelude {
    pub use crate::{
        ActionKind, Answer, Case, Client, Finding, Invalid, Judged, Labels, Limit, Manifest,
        Outlook, Period, Policy, Pool, Round, Row, Severity, Size, Steering, Throttle, Unknown,
        Wish, export, hours, human, minutes, require, seconds,
    };
}

/// A policy. Its fields are its settings. A setting that the operator leaves out keeps its
/// [`Default`], and an unknown key is refused.
pub trait Policy: Default + Serialize + DeserializeOwned {
    /// Declares the rules, and all that they read, emit and wish for.
    fn describe(&self, policy: &mut Manifest<Self>);

    /// Refuses settings that have the right types but make no sense. See [`require`].
    fn check(&self) -> Result<(), Invalid> {
        Ok(())
    }

    /// Does work that is too slow for every round, such as parsing files. It runs each time the
    /// policy is loaded, and its result may have up to 1 MiB.
    fn prepare(&self, _loading: &dyn Loading) -> Vec<u8> {
        Vec::new()
    }

    /// Takes the result of [`Self::prepare`], before [`Self::describe`] and before every round.
    fn take_prepared(&mut self, _prepared: &[u8]) {}
}

/// Makes a [`Policy`] the crate's plugin, under the name, version and description in `Cargo.toml`.
#[macro_export]
macro_rules! export {
    ($policy:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            struct Plugin;

            impl $crate::guest::bindings::Guest for Plugin {
                fn describe() -> ::core::result::Result<(), ::std::string::String> {
                    $crate::guest::describe::<$policy>(
                        env!("CARGO_PKG_NAME"),
                        env!("CARGO_PKG_VERSION"),
                        env!("CARGO_PKG_DESCRIPTION"),
                    )
                }

                fn check_settings() -> ::core::result::Result<(), ::std::string::String> {
                    $crate::guest::configured::<$policy>().map(drop)
                }

                fn evaluate() -> ::core::result::Result<(), ::std::string::String> {
                    $crate::guest::evaluate::<$policy>()
                }
            }

    $crate::guest::bindings::export_plugin!(Plugin with_types_in $crate::guest::bindings);
        };

        // Keeps the policy from being dead code in a native build.
        #[cfg(not(target_arch = "wasm32"))]
        const _: fn(&$policy, &mut $crate::Manifest<$policy>) =
            <$policy as $crate::Policy>::describe;
    };
}

#[cfg(test)]
mod tests;
