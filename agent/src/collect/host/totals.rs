//! Turns the kernel's totals into the increases that a counter's reading holds.

use std::collections::BTreeMap;

use crate::series::Labels;

#[derive(Default)]
pub(super) struct Totals(BTreeMap<(&'static str, Labels), (String, u64)>);

impl Totals {
    /// `origin` names what was counted, such as a device. The increase is unknown, and so 0, at
    /// the first reading, after a change of the origin, and after a reset.
    pub(super) fn increase(
        &mut self,
        name: &'static str,
        labels: &Labels,
        origin: &str,
        total: u64,
    ) -> f64 {
        match self.0.insert((name, labels.clone()), (origin.into(), total)) {
            Some((earlier, last)) if earlier == origin => total.saturating_sub(last) as f64,
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_reset_nor_another_origin_gives_a_spike() {
        let mut totals = Totals::default();
        let seen = [("sda", 900), ("sda", 950), ("sda", 10), ("sdb", 7000), ("sdb", 7001)]
            .map(|(origin, total)| totals.increase("io", &Labels::default(), origin, total));
        assert_eq!(seen, [0.0, 50.0, 0.0, 0.0, 1.0]);
    }
}
