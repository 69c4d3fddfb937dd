//! Asks Kafka: the groups, then their commits, then the logs' ends. In that order, a commit that
//! lands in between makes the lag a little too large rather than negative.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

use super::series::{self, MARGIN, MEMBERS};
use crate::{
    collect::Round,
    kafka::{Acl, Broker, Client, Commits, Error, Group, Offset, PartitionId, Protocol},
    series::Timestamp,
};

/// The groups that sort after this many commits are not read.
const MAX_COMMITS: usize = 200_000;
const GROUPS_AT_ONCE: usize = 100;

/// A refused probe is a line in the authorizer's log, so it is not sent every round.
const PROBE_EVERY: Duration = Duration::from_secs(60);

/// What one round saw. Every offset is at least 0.
#[derive(Default)]
pub(super) struct Survey {
    /// `None` if they could not be read.
    pub(super) commits: BTreeMap<Arc<str>, Option<Commits>>,
    pub(super) members: BTreeMap<Arc<str>, Option<usize>>,
    /// Without those whose leader gave no answer.
    pub(super) logs: HashMap<PartitionId, Log>,
    /// An ACL may be hiding groups or topics.
    pub(super) hidden: bool,
    /// The first reason why something is missing.
    pub(super) problem: Option<String>,
}

pub(super) struct Log {
    /// Asked for only where some group has unread data.
    pub(super) start: Option<i64>,
    pub(super) end: i64,
}

#[derive(Default)]
pub(super) struct Surveyor {
    probed: Option<Timestamp>,
    lacks: Option<Acl>,
}

/// The partitions of one leader, each with its lowest commit.
type Led = BTreeMap<PartitionId, i64>;

impl Surveyor {
    pub(super) async fn survey(
        &mut self,
        client: &Client,
        round: Round<'_>,
        deadline: Instant,
    ) -> Result<Survey, Error> {
        let mut groups = client.groups().await?;
        groups.retain(|group| {
            group.protocol != Protocol::Other && series::is_wanted(round, &group.name, None)
        });
        groups.sort_by(|a, b| a.name.cmp(&b.name));

        let mut survey = Survey::default();
        if let Some(acl) = self.lacking_acl(client, round.at).await? {
            survey.hidden = true;
            survey.note(Error::Denied(acl));
        }
        if round.wanted.contains(MEMBERS) {
            survey.read_members(client, &groups).await;
        }
        survey.read_commits(client, round, &groups).await?;
        let leaders = survey.find_leaders(client).await?;
        survey.read_logs(client, leaders, round.wanted.contains(MARGIN), deadline).await;
        Ok(survey)
    }

    async fn lacking_acl(&mut self, client: &Client, at: Timestamp) -> Result<Option<Acl>, Error> {
        if self.probed.is_none_or(|probed| at < probed || at.since(probed) >= PROBE_EVERY) {
            let probes = (client.may_describe_any_group(), client.may_describe_any_topic());
            self.lacks = match tokio::try_join!(probes.0, probes.1)? {
                (false, _) => Some(Acl::DescribeGroup("*".into())),
                (_, false) => Some(Acl::DescribeTopic("*".into())),
                _ => None,
            };
            self.probed = Some(at);
        }
        Ok(self.lacks.clone())
    }
}

impl Survey {
    fn note(&mut self, problem: impl ToString) {
        self.problem.get_or_insert_with(|| problem.to_string());
    }

    fn known<T>(&mut self, answer: Result<T, impl ToString>) -> Option<T> {
        answer.map_err(|problem| self.note(problem)).ok()
    }

    async fn read_members(&mut self, client: &Client, groups: &[Group]) {
        let mut counts = self.known(client.members(groups).await).unwrap_or_default();
        for Group { name, .. } in groups {
            let count = counts.remove(name).and_then(|count| self.known(count));
            self.members.insert(name.clone(), count);
        }
    }

    async fn read_commits(
        &mut self,
        client: &Client,
        round: Round<'_>,
        groups: &[Group],
    ) -> Result<(), Error> {
        self.commits = groups.iter().map(|group| (group.name.clone(), None)).collect();
        let mut total = 0;
        for groups in groups.chunks(GROUPS_AT_ONCE) {
            let names = Vec::from_iter(groups.iter().map(|group| &*group.name));
            for (group, commits) in client.commits(&names).await? {
                let Some(mut commits) = self.known(commits) else { continue };
                let mut wanted = HashMap::new();
                commits.retain(|PartitionId { topic, .. }, _| {
                    let decide = || series::is_wanted(round, &group, Some(topic));
                    *wanted.entry(topic.clone()).or_insert_with(decide)
                });
                total += commits.len();
                if total > MAX_COMMITS {
                    self.note(format_args!(
                        "the groups here have more than the limit of {MAX_COMMITS} committed partitions; delete those that are abandoned"
                    ));
                    return Ok(());
                }
                self.commits.insert(group, Some(commits));
            }
        }
        Ok(())
    }

    /// Also drops the commits on partitions that no longer exist.
    async fn find_leaders(&mut self, client: &Client) -> Result<BTreeMap<i32, Led>, Error> {
        let read = self.commits.values().flatten().flat_map(Commits::keys);
        let names = Vec::from_iter(BTreeSet::from_iter(read.map(|id| &*id.topic)));
        let mut leaders = BTreeMap::<i32, Led>::new();
        if names.is_empty() {
            return Ok(leaders);
        }
        let topics = client.topics(Some(&names)).await?;
        let mut problem = None;
        for commits in self.commits.values_mut().flatten() {
            commits.retain(|id, &mut commit| {
                let partition = match topics.get(&id.topic) {
                    Some(Ok(topic)) => topic.partitions.get(&id.index),
                    Some(Err(error)) => {
                        problem.get_or_insert_with(|| error.to_string());
                        return true;
                    }
                    None => None,
                };
                // A partition with no leader is for the policy on replicas to report.
                if let Some(leader) = partition.and_then(|partition| partition.leader) {
                    let lowest = leaders.entry(leader).or_default().entry(id.clone());
                    lowest.and_modify(|lowest| *lowest = commit.min(*lowest)).or_insert(commit);
                }
                partition.is_some()
            });
        }
        self.problem = self.problem.take().or(problem);
        Ok(leaders)
    }

    /// A late task runs on to the client's own deadline, so that a slow connection still gets made.
    async fn read_logs(
        &mut self,
        client: &Client,
        leaders: BTreeMap<i32, Led>,
        starts: bool,
        deadline: Instant,
    ) {
        let tasks = Vec::from_iter(leaders.into_iter().map(|(leader, led)| {
            (leader, tokio::spawn(ask_leader(client.clone(), leader, led, starts)))
        }));
        for (leader, task) in tasks {
            let Ok(Ok(answer)) = timeout_at(deadline, task).await else {
                self.note(format_args!("broker {leader} gave no answer in time; check on it"));
                continue;
            };
            for (id, log) in self.known(answer).unwrap_or_default() {
                let log = self.known(log).flatten();
                self.logs.extend(log.map(|log| (id, log)));
            }
        }
    }
}

async fn ask_leader(
    client: Client,
    leader: i32,
    led: Led,
    starts: bool,
) -> Result<Vec<(PartitionId, Result<Option<Log>, Error>)>, Error> {
    let (leader, mut ids) = (Broker::Id(leader), Vec::from_iter(led.keys().cloned()));
    let ends = client.offsets(leader, Offset::Latest, &ids).await?;
    ids.retain(|id| starts && matches!(ends[id], Ok(Some(end)) if led[id] < end));
    let mut starts = client.offsets(leader, Offset::Earliest, &ids).await.unwrap_or_default();
    let logs = ends.into_iter().map(|(id, end)| {
        let start = starts.remove(&id).and_then(|start| start.ok()?);
        (id, end.map(|end| Some(Log { start, end: end? })))
    });
    Ok(logs.collect())
}
