use tokio::runtime::Handle;

use super::{Round, Sink};
use crate::{
    config::{self, Config},
    daemon::Setup,
    model::SelfReport,
    prometheus::{Page, Server},
};

pub(in crate::daemon) struct PrometheusSink(Server);

impl PrometheusSink {
    pub(in crate::daemon) fn new(config: &Config, runtime: &Handle) -> Self {
        Self(Server::start(config.prometheus.clone(), config.interval, runtime))
    }
}

impl Sink for PrometheusSink {
    fn accept(&mut self, round: &Round) {
        let is_served = round.config.prometheus.as_ref().is_some_and(|it| it.metrics);
        self.0.publish(is_served.then(|| Page::new(round.config, round.snapshot, round.store)));
    }

    fn self_report(&mut self) -> SelfReport {
        self.0.self_report()
    }

    fn reconfigure(&mut self, setup: &Setup) -> Result<(), config::Error> {
        self.0.reconfigure(setup.config.prometheus.clone(), setup.config.interval);
        Ok(())
    }
}
