//! Asks Kafka: the groups, then their commits, then the logs' ends. In that order, a commit that
//! lands in between makes the lag a little too large rather than negative.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tokio::time::timeout_at;

use super::{
    acl_probe::AclProbe,
    series::{self, MARGIN},
    share::{Answers, Lags, ShareGroups},
};
use crate::{
    collect::KafkaRound,
    kafka::{
        Broker, Client, Commits, Error, Group, Members, Offset, PartitionId, Protocol, Result,
    },
    series::Gap,
};

/// Past either limit, the rest of the groups are not read. Those with members are read first,
/// since only they can page unless the operator has listed others.
const MAX_GROUPS: usize = 20_000;
const MAX_COMMITS: usize = 200_000;
const GROUPS_AT_ONCE: usize = 100;
const DELETE_UNUSED: &str = "delete the groups that are no longer used";

/// The groups and offsets that one round read. Every offset is at least 0.
#[derive(Default)]
pub(super) struct GroupOffsets {
    /// A group has `None` if it could not be read.
    pub(super) commits: BTreeMap<Arc<str>, Option<Commits>>,
    pub(super) members: BTreeMap<Arc<str>, Option<Members>>,
    /// Every share group is here, with its lag as Kafka tells it. Its start offsets are in `commits`.
    pub(super) share_lags: BTreeMap<Arc<str>, Lags>,
    pub(super) topic_ids: HashMap<Arc<str>, u128>,
    /// A partition is missing if its leader did not answer.
    pub(super) logs: HashMap<PartitionId, LogRange>,
    /// This is why whole groups or topics may be missing.
    pub(super) hidden: Option<Gap>,
    /// An ACL hides the commits on these topics.
    pub(super) denied_topics: BTreeSet<Arc<str>>,
    /// This is the first reason why something is missing.
    pub(super) problem: Option<LagError>,
    /// This includes the commits that were over the limit.
    pub(super) commit_count: usize,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum LagError {
    #[error(transparent)]
    Kafka(#[from] Error),
    #[error("this broker coordinates more than the limit of {MAX_GROUPS} groups; {DELETE_UNUSED}")]
    TooManyGroups,
    #[error(
        "this broker coordinates more than the limit of {MAX_COMMITS} committed partitions; {DELETE_UNUSED}"
    )]
    TooManyCommits,
    #[error("broker {0} gave no answer in time; check that broker")]
    LeaderTimedOut(i32),
    #[error("the lag of the share groups did not come in time; check the other brokers")]
    ShareTimedOut,
    #[error(
        "Kafka no longer tells a share group's lag on {0}; unless its offsets were just reset or deleted, check the brokers that lead __share_group_state"
    )]
    ShareLagUntold(PartitionId),
}

pub(super) struct LogRange {
    /// It is requested only if some group has unread data.
    pub(super) start: Option<i64>,
    pub(super) end: i64,
}

/// The partitions of one leader, each with its lowest commit.
type LowestCommits = BTreeMap<PartitionId, i64>;

impl GroupOffsets {
    pub(super) async fn fetch(
        round: &KafkaRound<'_>,
        acl_probe: &mut AclProbe,
        share_groups: &mut ShareGroups,
    ) -> Result<Self> {
        let mut groups = round.client.groups().await?;
        groups.retain(|group| {
            group.protocol != Protocol::Other && series::is_wanted(round, &group.name, None)
        });
        groups.sort_by(|a, b| (a.is_empty(), &a.name).cmp(&(b.is_empty(), &b.name)));

        let mut offsets = GroupOffsets::default();
        if groups.len() > MAX_GROUPS {
            offsets.hide(Gap::Cut, LagError::TooManyGroups);
            groups.truncate(MAX_GROUPS);
        }
        let (mut shares, groups): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|group| group.protocol == Protocol::Share);
        let committing = async {
            offsets.read_members(round, &groups).await;
            offsets.read_commits(round, &groups).await
        };
        let (read, answers) = tokio::join!(committing, share_groups.read(round, &shares));
        read?;
        shares.retain(|group| answers.contains_key(&group.name));
        offsets.read_members(round, &shares).await;
        offsets.add_share_groups(round, answers);
        acl_probe.find(round, &mut offsets).await?;
        let leaders = offsets.find_leaders(round.client).await?;
        offsets.read_logs(round, leaders).await;
        Ok(offsets)
    }

    /// Records that whole groups or topics are missing, and why.
    pub(super) fn hide(&mut self, gap: Gap, problem: impl Into<LagError>) {
        self.hidden.get_or_insert(gap);
        self.problem.get_or_insert(problem.into());
    }

    pub(super) fn subscriptions(&self, group: &str) -> impl Iterator<Item = &Arc<str>> {
        let members = self.members.get(group).and_then(Option::as_ref);
        members.and_then(|members| members.topics.as_ref()).into_iter().flatten()
    }

    fn ok_or_record<T>(&mut self, answer: Result<T, impl Into<LagError>>) -> Option<T> {
        answer.map_err(|error| self.problem.get_or_insert(error.into())).ok()
    }

    async fn read_members(&mut self, round: &KafkaRound<'_>, groups: &[Group]) {
        if !series::needs_members(round) {
            return;
        }
        let mut answers = self.ok_or_record(round.client.members(groups).await).unwrap_or_default();
        for group in groups {
            let members = match answers.remove(&group.name) {
                Some(answer) => self.ok_or_record(answer),
                // The listing shows that a group is empty, even if the request failed.
                None => group.is_empty().then(Members::default),
            };
            self.members.insert(group.name.clone(), members);
        }
    }

    async fn read_commits(&mut self, round: &KafkaRound<'_>, groups: &[Group]) -> Result<()> {
        self.commits = groups.iter().map(|group| (group.name.clone(), None)).collect();
        for groups in groups.chunks(GROUPS_AT_ONCE) {
            let names = Vec::from_iter(groups.iter().map(|group| &*group.name));
            let mut answers = round.client.commits(&names).await?;
            for (group, commits) in names.iter().filter_map(|&name| answers.remove_entry(name)) {
                self.add_commits(round, group, commits.map_err(LagError::from));
                if self.commit_count > MAX_COMMITS {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn add_share_groups(&mut self, round: &KafkaRound<'_>, answers: Answers) {
        for (group, answer) in answers {
            let lags = self.share_lags.entry(group.clone()).or_default();
            let starts = answer.map(|share| {
                *lags = share.lags;
                share.starts
            });
            self.commits.insert(group.clone(), None);
            self.add_commits(round, group, starts);
        }
    }

    fn add_commits(
        &mut self,
        round: &KafkaRound<'_>,
        group: Arc<str>,
        answer: Result<Commits, LagError>,
    ) {
        if let Err(denied @ LagError::Kafka(Error::Denied(_))) = &answer {
            self.hide(Gap::Forbidden, denied.clone());
        }
        let Some(mut commits) = self.ok_or_record(answer) else { return };
        let mut wanted = HashMap::new();
        commits.retain(|PartitionId { topic, .. }, _| {
            let decide = || series::is_wanted(round, &group, Some(topic));
            *wanted.entry(topic.clone()).or_insert_with(decide)
        });
        self.commit_count += commits.len();
        if self.commit_count > MAX_COMMITS {
            self.hide(Gap::Cut, LagError::TooManyCommits);
        } else {
            self.commits.insert(group, Some(commits));
        }
    }

    /// Also drops the commits on partitions that no longer exist.
    async fn find_leaders(&mut self, client: &Client) -> Result<BTreeMap<i32, LowestCommits>> {
        let read = self.commits.values().flatten().flat_map(Commits::keys);
        let names = Vec::from_iter(BTreeSet::from_iter(read.map(|id| &*id.topic)));
        let mut leaders = BTreeMap::<i32, LowestCommits>::new();
        if names.is_empty() {
            return Ok(leaders);
        }
        let topics = client.topics(Some(&names)).await?;
        let ids = topics.iter().filter_map(|(name, it)| Some((name.clone(), it.as_ref().ok()?.id)));
        self.topic_ids = ids.collect();
        for commits in self.commits.values_mut().flatten() {
            commits.retain(|id, &mut commit| {
                let partition = match topics.get(&id.topic) {
                    Some(Ok(topic)) => topic.partitions.get(&id.index),
                    Some(Err(error)) => {
                        self.problem.get_or_insert_with(|| error.clone().into());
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
        Ok(leaders)
    }

    /// A late task continues until the client's own deadline, so a slow connection still opens.
    async fn read_logs(&mut self, round: &KafkaRound<'_>, leaders: BTreeMap<i32, LowestCommits>) {
        let starts = round.wanted.contains(MARGIN);
        let tasks = Vec::from_iter(leaders.into_iter().map(|(leader, commits)| {
            (leader, tokio::spawn(ask_leader(round.client.clone(), leader, commits, starts)))
        }));
        for (leader, task) in tasks {
            let Ok(Ok(answer)) = timeout_at(round.deadline, task).await else {
                self.problem.get_or_insert(LagError::LeaderTimedOut(leader));
                continue;
            };
            for (id, log) in self.ok_or_record(answer).unwrap_or_default() {
                if let Some(Some(log)) = self.ok_or_record(log) {
                    self.logs.insert(id, log);
                }
            }
        }
    }
}

async fn ask_leader(
    client: Client,
    leader: i32,
    commits: LowestCommits,
    starts: bool,
) -> Result<Vec<(PartitionId, Result<Option<LogRange>>)>> {
    let leader = Broker::Id(leader);
    let mut ids = Vec::from_iter(commits.keys().cloned());
    let ends = client.offsets(leader, Offset::Latest, &ids).await?;
    ids.retain(|id| starts && matches!(ends[id], Ok(Some(end)) if commits[id] < end));
    let mut starts = client.offsets(leader, Offset::Earliest, &ids).await.unwrap_or_default();
    let logs = ends.into_iter().map(|(id, end)| {
        let start = starts.remove(&id).and_then(|start| start.ok()?);
        (id, end.map(|end| Some(LogRange { start, end: end? })))
    });
    Ok(logs.collect())
}
