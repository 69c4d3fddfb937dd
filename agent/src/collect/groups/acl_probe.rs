//! Distinguishes a group or topic that an ACL hides from one that was deleted.
//!
//! Kafka leaves out of a list whatever the agent may not see, but refuses a request by name. So
//! whatever should be in a list and is not is asked for by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{offsets::GroupOffsets, series};
use crate::{
    collect::{KafkaRound, Round},
    kafka::{Acl, Client, Each, Error, Result},
    series::{Gap, Timestamp},
};

/// A refusal is a line in the authorizer's log, so the question is not repeated every round.
const PROBE_EVERY: Duration = Duration::from_secs(60);
/// At most this many subscribed topics with no commits are asked about.
const MAX_SUBSCRIBED: usize = 1_000;

type Names = BTreeSet<Arc<str>>;

#[derive(Default)]
pub(super) struct AclProbe {
    probed: Option<Timestamp>,
    /// This is the wildcard ACL that the agent lacks.
    missing_acl: Option<Acl>,
    /// These are the topics on which each group had commits, including those hidden since.
    expected: BTreeMap<Arc<str>, Names>,
    denied_groups: Names,
    denied_topics: Names,
}

impl AclProbe {
    /// It changes nothing unless every request succeeds, so every missing name is checked.
    pub(super) async fn find(
        &mut self,
        round: &KafkaRound<'_>,
        offsets: &mut GroupOffsets,
    ) -> Result<()> {
        let at = round.at;
        let is_due = self.probed.is_none_or(|then| at < then || at.since(then) >= PROBE_EVERY);
        let missing_acl =
            if is_due { lacking_wildcard(round.client).await? } else { self.missing_acl.clone() };

        let groups = self.expected.keys().filter(|group| {
            !offsets.commits.contains_key(*group) && series::is_wanted(round, group, None)
        });
        let (mut denied_groups, ask) =
            split(groups.cloned().collect(), &self.denied_groups, is_due);
        denied_groups.extend(refused(round.client.commits(&borrowed(&ask)).await?));

        let topics = self.missing_topics(round, offsets, is_due);
        let (mut denied_topics, ask) = split(topics, &self.denied_topics, is_due);
        if !ask.is_empty() {
            denied_topics.extend(refused(round.client.topics(Some(&borrowed(&ask))).await?));
        }

        if is_due {
            self.probed = Some(at);
        }
        self.missing_acl = missing_acl;
        self.denied_groups = denied_groups;
        self.denied_topics = denied_topics;
        self.update_expected(offsets);
        self.mark_hidden(offsets);
        Ok(())
    }

    /// A subscription shows a topic that was hidden before the agent ever saw it.
    fn missing_topics(
        &self,
        round: &Round,
        offsets: &GroupOffsets,
        with_subscribed: bool,
    ) -> Names {
        let mut missing = Names::new();
        let mut subscribed = Names::new();
        for (group, commits) in &offsets.commits {
            let Some(commits) = commits else { continue };
            let present = BTreeSet::from_iter(commits.keys().map(|id| &id.topic));
            let is_missing = |topic: &&Arc<str>| {
                !present.contains(topic) && series::is_wanted(round, group, Some(topic))
            };
            let expected = self.expected.get(group).into_iter().flatten();
            missing.extend(expected.filter(is_missing).cloned());
            if with_subscribed {
                subscribed.extend(offsets.subscriptions(group).filter(is_missing).cloned());
            }
        }
        missing.extend(subscribed.into_iter().take(MAX_SUBSCRIBED));
        missing
    }

    fn update_expected(&mut self, offsets: &GroupOffsets) {
        let mut earlier = std::mem::take(&mut self.expected);
        for (group, commits) in &offsets.commits {
            let before = earlier.remove(group);
            let Some(commits) = commits else {
                if let Some(topics) = before {
                    self.expected.insert(group.clone(), topics);
                }
                continue;
            };
            let mut topics = before.unwrap_or_default();
            topics.extend(offsets.subscriptions(group).cloned());
            topics.retain(|topic| self.denied_topics.contains(topic));
            topics.extend(commits.keys().map(|id| id.topic.clone()));
            self.expected.insert(group.clone(), topics);
        }
        earlier.retain(|group, _| self.denied_groups.contains(group));
        self.expected.append(&mut earlier);
    }

    fn mark_hidden(&self, offsets: &mut GroupOffsets) {
        let group = self.denied_groups.first().cloned().map(Acl::DescribeGroup);
        let topic = self.denied_topics.first().cloned().map(Acl::DescribeTopic);
        if let Some(acl) = self.missing_acl.clone().or(group).or(topic) {
            offsets.hide(Gap::Forbidden, Error::Denied(acl));
        }
        offsets.denied_topics.clone_from(&self.denied_topics);
    }
}

async fn lacking_wildcard(client: &Client) -> Result<Option<Acl>> {
    Ok(match tokio::try_join!(client.may_describe_any_group(), client.may_describe_any_topic())? {
        (false, _) => Some(Acl::DescribeGroup("*".into())),
        (_, false) => Some(Acl::DescribeTopic("*".into())),
        _ => None,
    })
}

/// Returns the names that were refused too recently to ask again, and the names to ask about.
fn split(missing: Names, denied: &Names, is_due: bool) -> (Names, Names) {
    missing.into_iter().partition(|name| !is_due && denied.contains(name))
}

fn borrowed(names: &Names) -> Vec<&str> {
    names.iter().map(|name| &**name).collect()
}

fn refused<T>(answers: Each<Arc<str>, T>) -> impl Iterator<Item = Arc<str>> {
    let denied = answers.into_iter().filter(|(_, answer)| matches!(answer, Err(Error::Denied(_))));
    denied.map(|(name, _)| name)
}
