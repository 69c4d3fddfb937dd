//! A new version of a policy that runs beside the current one, and can change nothing.

use std::{borrow::Cow, sync::Arc};

use super::Manifest;
use crate::{
    model::{SHADOW_SUFFIX, Verdict},
    series::Metric,
};

/// Inside `plugin_dir`.
pub const SHADOW_FOLDER: &str = "shadow";

impl Manifest {
    /// The name in the config, which a new version shares with the current one.
    pub fn section(&self) -> &str {
        self.name.trim_end_matches(SHADOW_SUFFIX)
    }

    pub(super) fn is_new_version(&self) -> bool {
        self.name.ends_with(SHADOW_SUFFIX)
    }

    /// The agent's name for a series of this policy. A new version gets names of its own for what
    /// it emits and declares, so that it cannot disturb the current one.
    pub(super) fn stored_name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if !self.is_new_version() {
            return name.into();
        }
        let emitted = self.outputs.iter().map(|output| &*output.metric.name);
        match emitted
            .chain(self.extras.beans.iter().map(|bean| &*bean.name))
            .position(|own| own == name)
        {
            Some(place) => format!("shadow.{}.{place}", self.section().replace('-', "_")).into(),
            None => name.into(),
        }
    }

    pub(super) fn keep_apart(&self, mut verdict: Verdict) -> Verdict {
        if self.is_new_version() {
            verdict.wishes.clear();
            for reading in &mut verdict.series {
                let name = self.stored_name(&reading.metric.name).into();
                reading.metric =
                    Arc::new(Metric { name, is_private: true, ..(*reading.metric).clone() });
            }
        }
        verdict
    }
}
