//! The policies in the binary. `scripts/build-plugins` makes their components from `plugins/`.

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_bytes!(concat!("../../../plugins/prebuilt/", $name, ".wasm"))),)*]
    };
}

#[rustfmt::skip]
pub(super) static BUILT_IN: &[(&str, &[u8])] = embed![
    "capacity",
    "clients",
    "consumer-lag",
    "partitions",
    "replica-health",
    "resources",
    "rules",
    "saturation",
    "tiered-storage",
];

/// It is large, and idle without files. So it is loaded only if the config has a section for it.
pub const RULES_POLICY: &str = "rules";

pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|(name, _)| *name)
}

pub(super) fn is_built_in(name: &str) -> bool {
    built_in_names().any(|each| each == name)
}
