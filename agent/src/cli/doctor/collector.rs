//! Where the agent exports to. Its `OTEL_*` variables are often in its unit, and not in our shell.

use std::{collections::HashMap, path::Path};

use super::report::{CheckResult, Component};
use crate::{
    cli::host::{self, Account, Permission},
    daemon::Setup,
    export::Destination,
};

pub(super) fn destination(
    setup: &Setup,
    agent: &Account,
) -> Result<Option<Destination>, CheckResult> {
    let Some(process) = host::agent_process(&setup.config) else {
        return Ok(setup.destination.clone());
    };
    let variables: HashMap<_, _> = match host::words(&process.join("environ")) {
        Ok(words) => words.iter().map(|word| host::setting(word)).collect(),
        Err(_) if setup.config.otlp.endpoint.is_some() => return Ok(setup.destination.clone()),
        Err(error) => {
            let text =
                format!("cannot read the agent's OTEL_* variables: {error}; run this as root");
            return Err(Component::Collector.skip(text));
        }
    };
    // Root must not use, on the agent's word, a key that the agent itself may not read.
    for (name, value) in &variables {
        let names_a_file = name.ends_with("_CERTIFICATE") || name.ends_with("_CLIENT_KEY");
        let is_otel_file = name.starts_with("OTEL_") && names_a_file;
        if is_otel_file && agent.obstacle(Path::new(value), Permission::Read).is_some() {
            let text = format!("{agent} cannot read the file of {name}; let that user read it");
            return Err(Component::Collector.fail(text));
        }
    }
    Destination::resolve(&setup.config.otlp, |name| variables.get(name).cloned())
        .map_err(|invalid| Component::Collector.fail(invalid))
}
