//! A JMX session that keeps the bindings up to date with the beans that exist.

use std::{collections::BTreeSet, time::Duration};

use brokerguard_jmx::{Directory, Error, ObjectName, Session};

use super::{
    ExporterBeans, Names,
    binding::Bindings,
    identity::{self, Jvm},
};
use crate::{collect::Round, series::Reading};

const MANY_BEANS: usize = 300;
/// This is at most the shortest time between two rounds, so no round waits for it to end.
const BUSY: Duration = Duration::from_millis(500);

pub(super) struct Connection {
    pub session: Session,
    pub jvm: Jvm,
    pub exporter: Option<ExporterBeans>,
    pub named: ExporterBeans,
    directory: Directory,
}

impl Connection {
    pub(super) fn open(
        mut session: Session,
        patterns: Vec<ObjectName>,
        exporter: Option<ExporterBeans>,
    ) -> Result<Self, Error> {
        let jvm = Jvm::inspect(&mut session)?;
        let directory = Directory::open(&mut session, patterns)?;
        Ok(Self {
            session,
            jvm,
            exporter,
            named: ExporterBeans::named(&Names::default()),
            directory,
        })
    }

    /// The next refresh lists the beans, if these are other names than before.
    pub(super) fn select_named(&mut self, names: &Names) {
        if !self.named.is_for(names) {
            self.named = ExporterBeans::named(names);
        }
    }

    /// Applies the JVM's notifications. It lists the beans again only if a binding is new.
    pub(super) fn refresh(&mut self, bindings: &mut Bindings) -> Result<(), Error> {
        for change in self.directory.refresh(&mut self.session)? {
            for binding in bindings.values_mut().filter(|binding| binding.is_listed) {
                binding.apply_change(&change, self.directory.beans());
            }
            for exporter in self.exporter.iter_mut().chain([&mut self.named]) {
                exporter.apply_change(&change, self.directory.beans());
            }
        }
        if !self.named.is_listed || bindings.values().any(|binding| !binding.is_listed) {
            self.list_beans(bindings)?;
        }
        Ok(())
    }

    /// Makes the reads that follow at once cheaper for the broker, if there are many.
    pub(super) fn expect_reads(&mut self) {
        if self.directory.beans().len() >= MANY_BEANS {
            self.directory.keep_busy(&self.session, BUSY);
        }
    }

    /// Records the node's identity and its process id.
    pub(super) fn identify(&mut self, round: &mut Round) -> Result<(), Error> {
        self.jvm.identify(&mut self.session, self.directory.beans(), &mut round.node)?;
        if self.jvm.is_not_kafka(self.directory.beans()) {
            round.warnings.push("the JVM at jmx.address has no Kafka beans; set it to the broker's JMX port, and check the broker's metrics.jmx.exclude".into());
        }
        if let Some(id) = self.jvm.process_id {
            round.readings.insert(Reading::single(round.catalog.metric("jvm.process.id"), id));
        }
        Ok(())
    }

    pub(super) fn list_beans(&mut self, bindings: &mut Bindings) -> Result<(), Error> {
        self.directory
            .follow(&mut self.session, patterns(bindings, self.exporter.as_ref(), &self.named))?;
        for exporter in self.exporter.iter_mut().chain([&mut self.named]) {
            exporter.apply_listing(self.directory.beans());
        }
        for binding in bindings.values_mut() {
            binding.apply_listing(self.directory.beans(), self.jvm.age());
        }
        Ok(())
    }
}

pub(super) fn patterns(
    bindings: &Bindings,
    exporter: Option<&ExporterBeans>,
    named: &ExporterBeans,
) -> Vec<ObjectName> {
    let bound = bindings.values().flat_map(|binding| &binding.patterns);
    let all = bound.cloned().chain(identity::patterns());
    let all = all.chain(exporter.into_iter().chain([named]).flat_map(ExporterBeans::patterns));
    Vec::from_iter(BTreeSet::from_iter(all))
}
