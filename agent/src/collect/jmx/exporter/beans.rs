//! The beans that the rules name, and which of them a round has to read.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use brokerguard_jmx::{Change, Error, ObjectName, Read, Value};

use super::bean::{Bean, Texts};
use crate::{
    collect::jmx::batch_reader::{BeanReply, BeanRequest, DropReason},
    config::{Export, PartitionDetail},
    model::ExporterSeries,
    names::exporter::{AtZero, BeanRule, Place, RULES, patterns_giving},
    series::Timestamp,
};

/// One partition can take the place of another while a count stays the same, so a bean that follows
/// others is still read this often.
const LONGEST_UNREAD: Duration = Duration::from_secs(60);

/// A bean and one of its attributes.
type Followed = (ObjectName, String);

pub(in crate::collect::jmx) type Names = Arc<BTreeSet<Arc<str>>>;

/// It belongs to one JMX session, so no value outlives the JVM that gave it.
pub(in crate::collect::jmx) struct ExporterBeans {
    detail: PartitionDetail,
    /// If only some names are wanted, they and the patterns of the beans that may give them.
    only: Option<(Names, BTreeSet<&'static ObjectName>)>,
    pub is_listed: bool,
    /// Each wanted name that no bean gives, with a similar name if a bean gives one.
    pub lacking: BTreeMap<Arc<str>, Option<String>>,
    beans: BTreeMap<ObjectName, Bean>,
    groups: Vec<Group>,
    group_indexes: HashMap<(usize, Vec<Followed>), usize>,
    texts: Texts,
    has_lost_beans: bool,
}

/// The beans of one rule that follow the same values.
struct Group {
    order: usize,
    rule: &'static BeanRule,
    follows: Vec<Followed>,
    last_seen: Option<Vec<f64>>,
    has_just_changed: bool,
    read_at: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Read,
    /// Only a bean that is not current is read.
    Keep,
    Assume(AtZero),
}

pub(super) struct ReadOutcome {
    pub series: ExporterSeries,
    /// How many beans the round had no time for.
    pub late: usize,
    /// If only some names are wanted, those that a bean which was not read may give.
    pub unread: BTreeSet<Arc<str>>,
    /// Some beans were left out to stay within the limit.
    pub is_cut: bool,
}

impl ExporterBeans {
    pub(in crate::collect::jmx) fn new(detail: PartitionDetail) -> Self {
        Self {
            detail,
            only: None,
            is_listed: false,
            lacking: BTreeMap::new(),
            beans: BTreeMap::new(),
            groups: Vec::new(),
            group_indexes: HashMap::new(),
            texts: Texts::default(),
            has_lost_beans: false,
        }
    }

    pub(in crate::collect::jmx) fn named(names: &Names) -> Self {
        let patterns = names.iter().flat_map(|name| patterns_giving(name)).collect();
        let only = Some((names.clone(), patterns));
        Self { only, is_listed: names.is_empty(), ..Self::new(PartitionDetail::All) }
    }

    pub(in crate::collect::jmx) fn is_for(&self, names: &Names) -> bool {
        self.only.as_ref().is_some_and(|(own, _)| own == names)
    }

    pub(in crate::collect::jmx) fn patterns(&self) -> Vec<ObjectName> {
        match &self.only {
            Some((_, patterns)) => patterns.iter().copied().cloned().collect(),
            None => {
                RULES.bean_rules(self.detail).flat_map(|(_, rule)| rule.patterns.clone()).collect()
            }
        }
    }

    pub(in crate::collect::jmx) fn apply_listing(&mut self, listed: &BTreeSet<ObjectName>) {
        self.beans.retain(|name, _| listed.contains(name));
        let mut others = BTreeSet::new();
        for pattern in self.patterns() {
            for name in pattern.select(listed) {
                if !self.beans.contains_key(name) {
                    others.extend(self.add(name));
                }
            }
        }
        let given = self.beans.values().flat_map(|bean| bean.wanted.iter().flatten());
        let given = BTreeSet::from_iter(given.map(|(name, _)| name));
        let lacking =
            self.only.iter().flat_map(|(names, _)| names.iter()).filter(|it| !given.contains(it));
        let near_miss = |name: &Arc<str>| {
            let is_near = |other: &&String| {
                strsim::levenshtein(name, other) <= 2 || other.strip_suffix("_total") == Some(name)
            };
            (name.clone(), others.iter().find(is_near).cloned())
        };
        self.lacking = lacking.map(near_miss).collect();
        self.is_listed = true;
    }

    /// A bean that is registered again may have other attributes, so it starts anew.
    pub(in crate::collect::jmx) fn apply_change(
        &mut self,
        change: &Change,
        listed: &BTreeSet<ObjectName>,
    ) {
        let (Change::Registered(name) | Change::Unregistered(name)) = change;
        self.has_lost_beans |= self.beans.remove(name).is_some();
        let is_followed =
            |(_, patterns): &(_, BTreeSet<&ObjectName>)| patterns.iter().any(|it| it.matches(name));
        if listed.contains(name) && self.only.as_ref().is_none_or(is_followed) {
            self.add(name);
        }
    }

    /// If the bean gives no name that is wanted, it is not added, and its own names are returned.
    fn add(&mut self, name: &ObjectName) -> Vec<String> {
        let matches = |rule: &BeanRule| rule.patterns.iter().any(|pattern| pattern.matches(name));
        let Some((order, rule)) = RULES.bean_rules(self.detail).find(|(_, it)| matches(it)) else {
            return Vec::new();
        };
        let mut wanted = None;
        if let Some((names, _)) = &self.only {
            let spellings = rule.spellings(name);
            let own = spellings
                .iter()
                .filter_map(|it| Some((names.get(&*it.name)?.clone(), it.attribute)));
            if wanted.insert(Vec::from_iter(own)).is_empty() {
                return spellings.into_iter().map(|spelling| spelling.name).collect();
            }
        }
        let follows = Vec::from_iter(rule.follows.iter().filter_map(|(bean, attribute)| {
            Some((Place::of(name).fill(bean).parse().ok()?, attribute.clone()))
        }));
        let group = *self.group_indexes.entry((order, follows.clone())).or_insert_with(|| {
            let read_at = Timestamp::default();
            let group =
                Group { order, rule, follows, last_seen: None, has_just_changed: false, read_at };
            self.groups.push(group);
            self.groups.len() - 1
        });
        for (given, _) in wanted.iter().flatten() {
            self.lacking.remove(given);
        }
        let mut bean = Bean::new(name, group, &mut self.texts);
        bean.wanted = wanted;
        self.beans.insert(name.clone(), bean);
        Vec::new()
    }

    /// `ask` returns one reply for each request.
    pub(super) fn read(
        &mut self,
        at: Timestamp,
        export: &Export,
        max_beans: usize,
        mut ask: impl FnMut(&[BeanRequest]) -> Result<Vec<BeanReply>, Error>,
    ) -> Result<ReadOutcome, Error> {
        if std::mem::take(&mut self.has_lost_beans) {
            self.texts.forget_unused();
        }
        let steps = self.steps(at, &mut ask)?;
        let Self { beans, groups, texts, .. } = self;
        let mut due = Vec::new();
        for (name, bean) in beans.iter_mut() {
            let rule = groups[bean.group].rule;
            match steps[bean.group] {
                _ if !export.wants_labels(&bean.topic) => bean.forget_values(),
                Step::Assume(AtZero::Absent) => {
                    bean.forget_values();
                    bean.is_unread = false;
                }
                Step::Assume(AtZero::Zero) => {
                    bean.accept(name, rule, &[("Value", Value::Integer(0))], texts)
                }
                Step::Keep if bean.is_current => {}
                Step::Keep | Step::Read => {
                    let attributes = bean.attributes(name, rule);
                    let reads = bean.reads(name, &attributes);
                    due.push((name, bean, attributes, reads));
                }
            }
        }
        due.sort_by_key(|(_, bean, ..)| groups[bean.group].order);
        let is_cut = due.len() > max_beans;
        for (_, bean, ..) in due.drain(max_beans.min(due.len())..) {
            bean.forget_values();
            bean.is_unread = true;
        }

        let requests = Vec::from_iter(due.iter().flat_map(|(name, bean, _, reads)| {
            reads.iter().map(|read| BeanRequest { series: &bean.part, bean: name, read })
        }));
        let mut replies = ask(&requests)?.into_iter();
        let mut late = 0;
        for (name, bean, attributes, reads) in due {
            match values_of(&reads, &mut replies) {
                Ok(values) => {
                    let given = attributes.into_iter().zip(values);
                    let given =
                        Vec::from_iter(given.filter_map(|(key, value)| Some((key, value?))));
                    bean.accept(name, groups[bean.group].rule, &given, texts);
                }
                Err(reason) => {
                    late += usize::from(reason == DropReason::Late);
                    bean.forget_values();
                    bean.is_unread = true;
                }
            }
        }
        let mut series = ExporterSeries::new();
        for bean in beans.values() {
            bean.add_to(&mut series);
        }
        let unread =
            beans.values().filter(|bean| bean.is_unread).flat_map(|it| it.wanted.iter().flatten());
        let unread = unread.map(|(name, _)| name.clone()).collect();
        Ok(ReadOutcome { series, late, unread, is_cut })
    }

    /// Reads what the groups follow, and returns the step of each group.
    fn steps(
        &mut self,
        at: Timestamp,
        ask: &mut impl FnMut(&[BeanRequest]) -> Result<Vec<BeanReply>, Error>,
    ) -> Result<Vec<Step>, Error> {
        let followed = BTreeSet::from_iter(self.groups.iter().flat_map(|it| it.follows.clone()));
        let reads = Vec::from_iter(followed.iter().map(|(bean, key)| Read::new(bean, &[key])));
        let series = &Arc::from("/metrics");
        let requests = followed.iter().zip(&reads);
        let requests = requests.map(|((bean, _), read)| BeanRequest { series, bean, read });
        let replies = ask(&Vec::from_iter(requests))?;
        let numbers = followed.iter().zip(replies).filter_map(|(followed, reply)| match reply {
            BeanReply::Values(values) => Some((followed, values.first()?.as_ref()?.as_number()?)),
            _ => None,
        });
        let numbers = BTreeMap::from_iter(numbers);
        let steps = self.groups.iter_mut().map(|group| {
            let seen = group.follows.iter().map(|each| numbers.get(each).copied()).collect();
            group.step(seen, at)
        });
        Ok(steps.collect())
    }
}

impl Group {
    /// `seen` is `None` if any value that it follows could not be read.
    fn step(&mut self, seen: Option<Vec<f64>>, at: Timestamp) -> Step {
        let seen = seen.filter(|values| !values.is_empty());
        let is_zero = seen.as_ref().is_some_and(|values| values.iter().all(|&value| value == 0.0));
        let has_changed = seen.is_none() || seen != self.last_seen;
        self.last_seen = seen;
        // Kafka does not update its beans in one step, so they are read once more after a change.
        let had_changed = std::mem::replace(&mut self.has_just_changed, has_changed);
        if let Some(known) = self.rule.at_zero.filter(|_| is_zero) {
            return Step::Assume(known);
        }
        if has_changed || had_changed || at.since(self.read_at) >= LONGEST_UNREAD {
            self.read_at = at;
            return Step::Read;
        }
        Step::Keep
    }
}

/// Takes the replies to one bean's reads, and returns a value or none for each attribute.
fn values_of(
    reads: &[Read],
    replies: &mut impl Iterator<Item = BeanReply>,
) -> Result<Vec<Option<Value>>, DropReason> {
    let mut all = Vec::new();
    let mut failure = None;
    for (read, reply) in reads.iter().zip(replies) {
        match reply {
            BeanReply::Values(values) => all.extend(values),
            BeanReply::Gone | BeanReply::Dropped(DropReason::Error) => {
                all.extend(read.attributes().map(|_| None))
            }
            BeanReply::Dropped(reason) => failure = Some(reason),
        }
    }
    failure.map_or(Ok(all), Err)
}
