use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// Everything that a policy may wish for. Policies and the config spell it in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[derive(Display, EnumString, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ActionKind {
    ThrottleProducer,
    ThrottleConsumer,
    MeterClients,
    LimitRemoteFetch,
    ResizePool,
    ShedLeaders,
    RunHook,
    DemoteBroker,
    ExtendRetention,
    ClearReplicationThrottle,
    AbortTransaction,
}

impl ActionKind {
    pub const NAMES: &[&str] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }
}
