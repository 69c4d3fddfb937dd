use serde::Deserialize;

/// The probes that write a record to a broker and read it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    pub enabled: bool,
}
