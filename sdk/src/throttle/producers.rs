//! Who sends what, and the level at which they add up to what the broker can bear.

use std::{collections::BTreeMap, time::Duration};

use super::{NO_LIMIT, Throttle};
use crate::{Action, Answer, Client, Labels, Query, Round, Row, human};

pub(super) const CLIENTS: &str = "kafka.client.byte_rate";
pub(super) const INTAKE: &str = "kafka.network.io";
pub(super) const REPLICATION: &str = "kafka.replication.io";

/// Rates are in bytes a second.
pub(super) struct Traffic {
    /// From all producers, metered or not.
    pub intake: f64,
    followed: f64,
    /// The heaviest first.
    pub producers: Vec<Producer>,
    /// From producers that are not among these.
    spared: f64,
    /// For how long the broker has metered its clients, if it does.
    pub metered: Option<Duration>,
}

pub(super) struct Producer {
    pub client: Client,
    pub rate: f64,
    /// Its mean over the window if that is higher, as when it rests or another agent throttles it.
    pub usual: f64,
    /// None if it may not be throttled.
    floor: Option<f64>,
    pub in_force: Option<f64>,
    is_bound: bool,
}

impl Producer {
    pub(super) fn name(&self) -> String {
        match (self.client.0.get("client_id"), self.client.0.get("user")) {
            (Some(id), _) => id.into(),
            (None, user) => format!("user {}", user.unwrap_or_default()),
        }
    }

    pub(super) fn share_of(&self, level: f64) -> f64 {
        level.max(self.floor.unwrap_or_default())
    }
}

pub(super) fn inbound<'r>(round: &'r Round, name: &str) -> Query<'r> {
    round.query(name).matching("direction", "in")
}

/// None if it cannot be read.
fn rows(query: Query) -> Option<Vec<Row>> {
    Some(query.answer()).filter(|answer| *answer != Answer::Unreadable).map(Answer::seen)
}

pub(super) fn total(query: Query) -> Option<f64> {
    Some(rows(query)?.iter().map(|row| row.value).sum())
}

/// Kafka's meters lag behind its counter, so the two are compared only over many rounds.
fn long_span(round: &Round) -> Duration {
    (round.interval() * 30).min(round.window())
}

/// From Kafka 4.2, rows outlast the last quota and read about 0. So this is the longest time, up to
/// [`long_span`], for which some row has shown traffic.
fn metered(round: &Round, intake: f64) -> Option<Duration> {
    let stale = intake * 1e-4;
    let busiest = inbound(round, CLIENTS).over(long_span(round)).points().above(stale).top(5);
    let live = |row: Row| match row.points.iter().rfind(|point| point.value <= stale) {
        Some(point) => round.now().saturating_sub(point.at + round.interval()),
        None => row.span,
    };
    busiest.answer().seen().into_iter().map(live).max()
}

/// What the producers send that are too small to have a row.
fn unranked(round: &Round, metered: Option<Duration>) -> Option<f64> {
    let span = metered.filter(|metered| *metered >= long_span(round))?;
    let over = |name| inbound(round, name).over(span);
    Some((total(over(INTAKE).rate())? - total(over(CLIENTS).mean())?).max(0.0))
}

impl Traffic {
    pub(super) fn read(settings: &Throttle, round: &Round, held: &[Action]) -> Option<Self> {
        let span = (*settings.rate_span).min(round.window() / 4).max(round.interval() * 2);
        let recent = |name| inbound(round, name).over(span);
        let intake = total(recent(INTAKE).rate())?;
        let metered = metered(round, intake);
        let usually = rows(inbound(round, CLIENTS).mean().above(0))?;
        let live = metered.map_or(span, |metered| metered.clamp(round.interval(), span));
        let lately = rows(inbound(round, CLIENTS).over(live).mean())?;

        // A quota of a new kind can add a label to the rows of a client that is held already.
        let owner = |row: &Row| {
            let mut targets = held.iter().map(|action| &action.target);
            let target = targets.find(|target| row.labels.includes(target));
            target.cloned().unwrap_or_else(|| Client::of(&row.labels).0)
        };
        let mut clients: BTreeMap<Labels, [f64; 2]> =
            held.iter().map(|action| (action.target.clone(), [0.0; 2])).collect();
        for (place, rows) in [&lately, &usually].into_iter().enumerate() {
            for row in rows.iter().filter(|row| row.value > 0.0) {
                clients.entry(owner(row)).or_default()[place] += row.value;
            }
        }
        let producer = |(labels, [rate, mean]): (Labels, [f64; 2])| {
            let action = held.iter().find(|action| action.target == labels);
            let client = Client(labels);
            let in_force = action.map(|action| action.value.unwrap_or(rate));
            let is_bound = in_force.is_some_and(|limit| rate >= limit * settings.binding_share);
            let floor = round.throttle_floor(&client);
            Producer { client, rate, usual: rate.max(mean), floor, in_force, is_bound }
        };
        let mut producers: Vec<_> = clients.into_iter().map(producer).collect();
        producers.sort_by(|a, b| b.usual.total_cmp(&a.usual));
        Some(Self {
            intake,
            followed: total(recent(REPLICATION).rate())?,
            producers,
            spared: unranked(round, metered).unwrap_or_default(),
            metered,
        })
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.producers.iter().any(|each| each.in_force.is_some())
    }

    pub(super) fn heaviest(&self) -> f64 {
        self.producers.first().map_or(0.0, |each| each.usual)
    }

    /// With three replicas a broker follows two bytes in three, and a quota slows those too.
    pub(super) fn mostly_follows(&self, settings: &Throttle) -> Option<String> {
        (self.intake < (self.intake + self.followed) * settings.min_share).then(|| {
            format!(
                "A throttle here would be in vain: this broker mostly follows, taking {} from \
                other brokers and {} from its own producers",
                human::rate(self.followed),
                human::rate(self.intake)
            )
        })
    }

    /// Leaves out the light and the unlisted. If those that remain do not matter, says so.
    pub(super) fn pick_heavy(
        &mut self,
        settings: &Throttle,
        heaviest: f64,
        bearable: f64,
    ) -> Option<String> {
        let named = self.producers.iter().take(3);
        let named = named.map(|each| format!("{} ({})", each.name(), human::rate(each.usual)));
        let named = human::list(named, 3);
        self.producers.retain(|each| {
            let is_heavy = each.floor.is_some() && each.usual >= heaviest * settings.light_share;
            let stays = is_heavy || each.in_force.is_some();
            self.spared += if stays { 0.0 } else { each.rate };
            stays
        });
        let spare = |each: &Producer| (each.usual - each.share_of(0.0)).max(0.0);
        let reach: f64 = self.producers.iter().map(spare).sum();
        let enough = (self.intake * settings.min_share).min(self.intake - bearable);
        (!self.is_throttled() && (reach == 0.0 || reach < enough)).then(|| {
            format!(
                "A throttle would be in vain: [[remedy.throttleable]] lets no producer that \
                matters be slowed. The heaviest: {named}"
            )
        })
    }

    /// The highest limit for each at which the broker takes no more than it can bear.
    pub(super) fn level(&self, bearable: f64) -> f64 {
        if bearable >= NO_LIMIT {
            return NO_LIMIT;
        }
        let budget = (bearable - self.spared).max(0.0);
        // One that a limit binds would take more, and what the others leave goes to the busiest.
        let busiest = self.producers.iter().map(|each| each.rate).fold(0.0, f64::max);
        let taken = |level: f64| -> f64 {
            let takes = |each: &Producer| match each.is_bound || each.rate == busiest {
                true => each.share_of(level),
                false => each.share_of(level).min(each.rate),
            };
            self.producers.iter().map(takes).sum()
        };
        let (mut low, mut high) = (0.0, budget);
        for _ in 0..32 {
            let middle = f64::midpoint(low, high);
            *(if taken(middle) <= budget { &mut low } else { &mut high }) = middle;
        }
        low.round()
    }
}
