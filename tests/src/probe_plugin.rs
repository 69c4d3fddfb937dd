//! The plugin of `tests/fixtures/probe`, which does whatever its settings say.

pub const KEPT_PROBE: &[u8] = include_bytes!("../fixtures/probe-1.0.0.wasm");

/// The probe under another name and version. Told nothing else, it reports its version.
pub fn probe(name: &str, version: &str) -> Vec<u8> {
    let mut wasm = KEPT_PROBE.to_vec();
    for (mark, text) in [("probe-name-goes-here", name), ("probe-version-goes-here", version)] {
        let at = wasm.windows(mark.len()).position(|each| each == mark.as_bytes());
        let at = at.expect("the probe's marks");
        wasm[at..at + 32].copy_from_slice(format!("{text:32}").as_bytes());
    }
    wasm
}
