/// A series that the agent reads from JMX for this policy, so no host's config has to change.
///
/// The agent reads only numbers, and nothing of the JVM's flags, properties or diagnostics.
///
/// ```
/// # use brokerguard_sdk::prelude::*;
/// # #[derive(Default, serde::Serialize, serde::Deserialize)]
/// # struct Sessions;
/// impl Policy for Sessions {
///     fn describe(&self, policy: &mut Manifest<Self>) {
///         let pattern = "kafka.server:type=DelayedOperationPurgatory,name=NumDelayedOperations,*";
///         policy.bean("acme.delayed", pattern, "Value").label("operation", "{delayedOperation}");
///     }
/// }
/// # brokerguard_sdk::testing::Bench::new(Sessions).set("acme.delayed", [], 1.0).step();
/// ```
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code))]
pub struct Bean {
    pub(crate) series: String,
    pub(crate) pattern: String,
    pub(crate) attribute: String,
    pub(crate) member: Option<String>,
    pub(crate) kind: &'static str,
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) scale: Option<f64>,
    pub(crate) is_optional: bool,
}

impl Bean {
    /// Reads one member of an attribute that is composite data.
    pub fn member(&mut self, member: &str) -> &mut Self {
        self.member = Some(member.into());
        self
    }

    /// Adds a label. Its value is plain text, or `{key}` for a key of the bean's name.
    pub fn label(&mut self, key: &str, value: &str) -> &mut Self {
        self.labels.push((key.into(), value.into()));
        self
    }

    /// Declares that the values of beans with the same labels are summed. A gauge takes the highest.
    pub fn level(&mut self) -> &mut Self {
        self.kind = "level";
        self
    }

    /// Declares that the attribute is a total that only grows.
    pub fn counter(&mut self) -> &mut Self {
        self.kind = "counter";
        self
    }

    /// Multiplies each value by this.
    pub fn scale(&mut self, factor: f64) -> &mut Self {
        self.scale = Some(factor);
        self
    }

    /// Makes the series absent while no bean matches. By default it is then unreadable.
    pub fn optional(&mut self) -> &mut Self {
        self.is_optional = true;
        self
    }
}
