//! A session that keeps the feeds in step with the beans that exist.

use std::{collections::BTreeSet, time::Duration};

use brokerguard_jmx::{Directory, Error, ObjectName, Session};

use super::{
    feed::{Feed, Feeds},
    identity::{self, Jvm},
};
use crate::model::Node;

const MANY_BEANS: usize = 300;
/// No longer than the least time between two rounds, so that no round waits for it to end.
const BUSY: Duration = Duration::from_millis(500);

pub(super) struct Link {
    pub session: Session,
    pub jvm: Jvm,
    directory: Directory,
}

impl Link {
    /// `started_at` tells the JVM of the last link from a new one.
    pub(super) fn open(
        mut session: Session,
        started_at: &mut Option<f64>,
        feeds: &mut Feeds,
    ) -> Result<Self, Error> {
        let jvm = Jvm::meet(&mut session)?;
        if std::mem::replace(started_at, jvm.started_at) != jvm.started_at {
            feeds.values_mut().for_each(Feed::forget);
        }
        let directory = Directory::open(&mut session, patterns(feeds))?;
        let link = Self { session, jvm, directory };
        link.list(feeds);
        Ok(link)
    }

    /// Lists the beans again only if a feed is new; notifications serve the rest.
    pub(super) fn follow(&mut self, feeds: &mut Feeds) -> Result<(), Error> {
        for change in self.directory.refresh(&mut self.session)? {
            for feed in feeds.values_mut().filter(|feed| feed.listed) {
                feed.follow(&change, self.directory.beans());
            }
        }
        if feeds.values().any(|feed| !feed.listed) {
            self.directory.follow(&mut self.session, patterns(feeds))?;
            self.list(feeds);
        }
        Ok(())
    }

    /// Makes the reads that follow at once cheaper for the broker, if there are many.
    pub(super) fn expect_reads(&mut self) {
        if self.directory.beans().len() >= MANY_BEANS {
            self.directory.keep_busy(&self.session, BUSY);
        }
    }

    /// Updates `node`, and returns a warning if the JVM is not Kafka's.
    pub(super) fn identify(&mut self, node: &mut Node) -> Result<Option<&'static str>, Error> {
        self.jvm.identify(&mut self.session, self.directory.beans(), node)?;
        Ok(self.jvm.warning(self.directory.beans()))
    }

    fn list(&self, feeds: &mut Feeds) {
        feeds.values_mut().for_each(|feed| feed.list(self.directory.beans(), self.jvm.age()));
    }
}

fn patterns(feeds: &Feeds) -> Vec<ObjectName> {
    let distinct: BTreeSet<_> =
        feeds.values().flat_map(Feed::patterns).cloned().chain(identity::patterns()).collect();
    distinct.into_iter().collect()
}
