//! A target is a `fuzz` module beside its parser, where it sees what is private. It has:
//!
//! - `seeds() -> Vec<Vec<u8>>`, inputs to start from;
//! - `check(&[u8]) -> bool`, which panics on a fault, and says whether the parser took the input.

use std::{fs, path::Path};

#[macro_export]
macro_rules! target {
    ($($module:ident)::+) => {
        use $($module)::+::{check, seeds};
        libfuzzer_sys::fuzz_target!(init: $crate::plant(env!("CARGO_BIN_NAME"), seeds()), |input| {
            check(input);
        });
    };
}

/// Puts the seeds where cargo-fuzz keeps that target's corpus.
pub fn plant(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("a folder for the corpus");
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("a file for a seed");
    }
}
