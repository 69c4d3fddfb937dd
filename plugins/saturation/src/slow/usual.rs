//! How quick this broker usually is.
//!
//! A slow time never raises the usual one, however long it lasts. An agent that starts during a
//! fault has nothing better to learn than the slow time, so a quicker time replaces it soon.

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::signs::{Samples, Sign};
use crate::Saturation;

/// The usual time falls this many times faster than it rises.
const FALL: f64 = 36.0;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Usual([Option<f64>; Sign::ALL.len()]);

impl Usual {
    pub(super) fn of(&self, sign: Sign) -> Option<f64> {
        self.0[sign as usize]
    }

    /// Call it only in a round with no finding.
    pub(super) fn learn(&mut self, policy: &Saturation, round: &Round, samples: &Samples) {
        let weight = round.interval().div_duration_f64(*policy.latency_memory);
        for sign in Sign::REQUESTS.into_iter().filter(|&sign| samples.cover(round, sign)) {
            let Some(time) = samples.median(sign) else { continue };
            let usual = self.0[sign as usize].get_or_insert(time);
            if time < *usual {
                *usual += (time - *usual) * (weight * FALL).min(1.0);
            } else if time < sign.limit(policy, Some(*usual)) {
                *usual += (time - *usual) * weight.min(1.0);
            }
        }
    }
}
