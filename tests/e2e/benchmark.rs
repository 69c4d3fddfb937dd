//! The benchmark's harness still works. Its figures are left to `scripts/benchmark`.

use brokerguard_lab::benchmark;

/// The harness itself fails if a reader delivers too few topics or groups.
#[test]
fn a_short_form_of_the_benchmark_gives_every_figure() {
    let figures = benchmark::rehearse();
    assert_eq!(figures.len(), 5);
    assert!(figures.iter().all(|(_, value)| value.is_finite() && *value != 0.0), "{figures:?}");
}
