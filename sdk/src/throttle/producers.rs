//! Measures each producer, and finds the limit at which their sum fits the allowed rate.

use std::{collections::BTreeMap, time::Duration};

use super::{NO_LIMIT, Throttle};
use crate::{Action, Answer, Client, Labels, Query, Round, Row, human};

pub(super) const CLIENTS: &str = "kafka.client.byte_rate";
pub(super) const INTAKE: &str = "kafka.network.io";
pub(super) const REPLICATION: &str = "kafka.replication.io";
/// A row under this share of the intake shows no traffic.
const STALE_SHARE: f64 = 1e-4;

/// Rates are in bytes a second.
pub(super) struct Traffic {
    /// The total from all producers, metered or not.
    pub intake: f64,
    followed: f64,
    /// They are sorted with the heaviest first.
    pub producers: Vec<Producer>,
    /// The total from the producers that are not in that list.
    unthrottled: f64,
    /// For how long the broker has metered its clients, if it does.
    pub metered: Option<Duration>,
}

pub(super) struct Producer {
    pub client: Client,
    pub rate: f64,
    /// The higher of `rate` and the window's mean, because it may be paused or throttled now.
    pub usual: f64,
    /// This is `None` if the producer may not be throttled.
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

    pub(super) fn limit_at(&self, level: f64) -> f64 {
        level.max(self.floor.unwrap_or_default())
    }
}

pub(super) fn inbound<'r>(round: &'r Round, name: &str) -> Query<'r> {
    round.query(name).matching("direction", "in")
}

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

/// Returns the longest time for which a row has shown traffic, up to [`long_span`]. A row alone
/// proves nothing: from Kafka 4.2, rows stay after the last quota and read about 0. Rows of client
/// ids are preferred, because they replace those of users when metering begins.
fn metered(round: &Round, intake: f64) -> Option<Duration> {
    let stale = intake * STALE_SHARE;
    let busiest = inbound(round, CLIENTS).over(long_span(round)).points().above(stale).top(5);
    let live = |row: Row| match row.points.iter().rfind(|point| point.value <= stale) {
        Some(point) => round.now().saturating_sub(point.at + round.interval()),
        None => row.span,
    };
    let rows = busiest.answer().seen().into_iter();
    rows.map(|row| (has_client_id(&row.labels), live(row))).max().map(|(_, time)| time)
}

fn has_client_id(labels: &Labels) -> bool {
    labels.get("client_id").is_some()
}

/// Returns the total of the producers that are too small to have a row.
fn unranked(round: &Round, metered: Option<Duration>) -> Option<f64> {
    let span = metered.filter(|metered| *metered >= long_span(round))?;
    let over = |name| inbound(round, name).over(span);
    Some((total(over(INTAKE).rate())? - total(over(CLIENTS).mean())?).max(0.0))
}

impl Traffic {
    pub(super) fn read(settings: &Throttle, round: &Round, throttles: &[Action]) -> Option<Self> {
        let span = (*settings.rate_span).min(round.window() / 4).max(round.interval() * 2);
        let recent = |name| inbound(round, name).over(span);
        let intake = total(recent(INTAKE).rate())?;
        let metered = metered(round, intake);
        let window_rows = rows(inbound(round, CLIENTS).mean().above(0))?;
        let live = metered.map_or(span, |metered| metered.clamp(round.interval(), span));
        let mut recent_rows = rows(inbound(round, CLIENTS).over(live).mean())?;
        // A user's row falls to 0 when rows of its client ids take over, and must not count twice.
        let active = rows(inbound(round, CLIENTS).above(intake * STALE_SHARE))?;
        recent_rows.retain(|row| {
            has_client_id(&row.labels) || active.iter().any(|each| each.labels == row.labels)
        });

        // A new kind of quota can add a label to the rows of a client that is already throttled.
        let owner = |row: &Row| {
            let mut targets = throttles.iter().map(|action| &action.target);
            let target = targets.find(|target| row.labels.includes(target));
            target.cloned().unwrap_or_else(|| Client::of(&row.labels).0)
        };
        let mut clients: BTreeMap<Labels, [f64; 2]> =
            throttles.iter().map(|action| (action.target.clone(), [0.0; 2])).collect();
        for (place, rows) in [&recent_rows, &window_rows].into_iter().enumerate() {
            for row in rows.iter().filter(|row| row.value > 0.0) {
                clients.entry(owner(row)).or_default()[place] += row.value;
            }
        }
        let producer = |(labels, [rate, mean]): (Labels, [f64; 2])| {
            let action = throttles.iter().find(|action| action.target == labels);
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
            unthrottled: unranked(round, metered).unwrap_or_default(),
            metered,
        })
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.producers.iter().any(|each| each.in_force.is_some())
    }

    /// While all quotas are on users, Kafka meters every client by its user alone. That matters if
    /// the busiest user may not be throttled as a whole.
    pub(super) fn hides_client_ids(&self) -> bool {
        let mut active = self.producers.iter().filter(|each| each.rate > self.intake * STALE_SHARE);
        let busiest = active.clone().max_by(|a, b| a.rate.total_cmp(&b.rate));
        busiest.is_some_and(|user| user.floor.is_none())
            && !active.any(|each| has_client_id(&each.client.0))
    }

    pub(super) fn heaviest(&self) -> f64 {
        self.producers.first().map_or(0.0, |each| each.usual)
    }

    /// With three replicas, two thirds of the writes are replication, and a quota slows those too.
    pub(super) fn mostly_follows(&self, settings: &Throttle) -> Option<String> {
        (self.intake < (self.intake + self.followed) * settings.min_share).then(|| {
            format!(
                "A throttle here would be in vain: this broker mostly follows others. It receives \
                {} from other brokers and {} from its own producers",
                human::rate(self.followed),
                human::rate(self.intake)
            )
        })
    }

    /// Drops light and unlisted producers. If the rest send too little, returns that as a sentence.
    pub(super) fn pick_heavy(
        &mut self,
        settings: &Throttle,
        heaviest: f64,
        allowed_rate: f64,
    ) -> Option<String> {
        let named = self.producers.iter().take(3);
        let named = named.map(|each| format!("{} ({})", each.name(), human::rate(each.usual)));
        let named = human::list(named, 3);
        self.producers.retain(|each| {
            let is_heavy = each.floor.is_some() && each.usual >= heaviest * settings.light_share;
            let stays = is_heavy || each.in_force.is_some();
            self.unthrottled += if stays { 0.0 } else { each.rate };
            stays
        });
        let spare = |each: &Producer| (each.usual - each.limit_at(0.0)).max(0.0);
        let reducible: f64 = self.producers.iter().map(spare).sum();
        let enough = (self.intake * settings.min_share).min(self.intake - allowed_rate);
        (!self.is_throttled() && (reducible == 0.0 || reducible < enough)).then(|| {
            format!(
                "A throttle would be in vain: [[remedy.throttleable]] allows too little traffic to \
                be slowed. The heaviest: {named}"
            )
        })
    }

    /// Returns the highest common limit that keeps the broker within the allowed rate.
    pub(super) fn level(&self, allowed_rate: f64) -> f64 {
        if allowed_rate >= NO_LIMIT {
            return NO_LIMIT;
        }
        let budget = (allowed_rate - self.unthrottled).max(0.0);
        // A producer at its limit would send more. The busiest one gets what the others do not use.
        let busiest = self.producers.iter().map(|each| each.rate).fold(0.0, f64::max);
        let taken = |level: f64| -> f64 {
            let takes = |each: &Producer| {
                let wants_more = each.is_bound || each.rate == busiest;
                if wants_more { each.limit_at(level) } else { each.limit_at(level).min(each.rate) }
            };
            self.producers.iter().map(takes).sum()
        };
        let (mut low, mut high) = (0.0, budget);
        for _ in 0..32 {
            let middle = f64::midpoint(low, high);
            if taken(middle) <= budget {
                low = middle;
            } else {
                high = middle;
            }
        }
        low.round()
    }
}
