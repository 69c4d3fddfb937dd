//! Every point of the series of one name, for a policy that cannot judge on a thinned history.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Labels, Point, Timestamp, history::LONGEST_PAUSE};

/// Of one name. They take 12 MB, which is nearly all that the host may hold for one query.
pub(super) const MAX_POINTS: usize = 750_000;

type Spans = VecDeque<(Timestamp, Timestamp)>;

#[derive(Clone, Debug)]
pub(super) struct AllPoints {
    /// No point that was read after this time is missing.
    pub since: Timestamp,
    last_round: Timestamp,
    /// The start and the end of each time in which nothing could be read.
    blind: Spans,
    /// The same for the times in which only some of the series were read.
    partial: Spans,
    /// A series that has ended stays for as long as its points do.
    pub series: BTreeMap<Labels, VecDeque<Point>>,
}

impl AllPoints {
    pub(super) fn new(at: Timestamp) -> Self {
        let (blind, partial) = (Spans::new(), Spans::new());
        Self { since: at, last_round: at, blind, partial, series: BTreeMap::new() }
    }

    /// Call it before [`Self::add`], in a round that could not read the name at all.
    pub(super) fn note_unreadable(&mut self, at: Timestamp) {
        extend(&mut self.blind, self.last_round, at);
    }

    /// Call it before [`Self::add`], in a round that read only some of the series.
    pub(super) fn note_partial(&mut self, at: Timestamp) {
        extend(&mut self.partial, self.last_round, at);
    }

    /// For how much of the window before the last round the name was read.
    ///
    /// While the reading is partial, each answer says so. Afterwards, only this shows that a series
    /// may lack points.
    pub(super) fn watched(&self, window: Duration) -> Duration {
        let from = self.since.max(self.last_round - window);
        let is_partial = self.partial.back().is_some_and(|&(_, end)| end == self.last_round);
        let spans = self.blind.iter().chain(self.partial.iter().filter(|_| !is_partial));
        let blind = spans.map(|&(start, end)| end.since(start.max(from)));
        self.last_round.since(from).saturating_sub(blind.sum())
    }

    pub(super) fn add<'a>(
        &mut self,
        at: Timestamp,
        values: impl Iterator<Item = (&'a Labels, f64)>,
        retention: Duration,
    ) {
        self.last_round = at;
        for (labels, value) in values {
            let points = self.series.entry(labels.clone()).or_default();
            points.pop_back_if(|last| last.at >= at);
            // Doubling would leave most of them a quarter empty.
            if points.len() == points.capacity() {
                points.reserve_exact(points.len() / 8 + 1);
            }
            points.push_back(Point { at, value });
        }
        let most = (MAX_POINTS / self.series.len().max(1)).max(1);
        let overflows = self.series.values().filter(|points| points.len() > most);
        let latest_dropped = overflows.map(|points| points[points.len() - most - 1].at).max();
        let oldest = latest_dropped.unwrap_or_default().max(at - retention);
        self.since = self.since.max(oldest);
        self.blind.retain(|&(_, end)| end > oldest);
        self.partial.retain(|&(_, end)| end > oldest);
        self.series.retain(|_, points| {
            points.drain(..points.partition_point(|point| point.at <= oldest));
            !points.is_empty()
        });
    }

    /// Puts the points of an earlier run of the agent first, unless the pause since was too long.
    /// The agent's own counters begin again at 0, which a reader takes for a reset.
    pub(super) fn prepend(&mut self, earlier: Self) {
        if earlier.last_round >= self.since || self.since.since(earlier.last_round) > LONGEST_PAUSE
        {
            return;
        }
        self.blind.extend(earlier.blind.into_iter().chain([(earlier.last_round, self.since)]));
        self.blind.make_contiguous().sort();
        self.partial.extend(earlier.partial);
        self.partial.make_contiguous().sort();
        self.since = earlier.since;
        for (labels, mut points) in earlier.series {
            points.extend(self.series.remove(&labels).unwrap_or_default());
            self.series.insert(labels, points);
        }
    }
}

fn extend(spans: &mut Spans, last_round: Timestamp, at: Timestamp) {
    let ongoing = spans.pop_back_if(|(_, end)| *end == last_round);
    spans.push_back((ongoing.map_or(last_round, |(start, _)| start), at));
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);

    fn add_rounds(all: &mut AllPoints, rounds: std::ops::Range<u64>, series: &[Labels]) {
        for round in rounds {
            all.add(at(round), series.iter().map(|labels| (labels, 1.0)), HOUR);
        }
    }

    fn at(round: u64) -> Timestamp {
        Timestamp::from_millis(100_000_000 + round * 10_000)
    }

    #[test]
    fn a_series_that_ended_keeps_every_point_until_they_are_old() {
        let mut all = AllPoints::new(at(0));
        add_rounds(&mut all, 0..300, &[Labels::default()]);
        add_rounds(&mut all, 300..400, &[]);
        assert_eq!((all.since, all.series[&Labels::default()].len()), (at(39), 260));
        add_rounds(&mut all, 400..660, &[]);
        assert!(all.series.is_empty());
    }

    #[test]
    fn past_the_limit_the_history_is_shorter_and_says_so() {
        let many =
            Vec::from_iter((0..MAX_POINTS / 10).map(|it| Labels::new([("n", it.to_string())])));
        let mut all = AllPoints::new(at(0));
        add_rounds(&mut all, 0..12, &many);
        assert_eq!(all.series.values().map(VecDeque::len).sum::<usize>(), MAX_POINTS);
        assert_eq!(all.since, at(1));
    }

    #[test]
    fn only_a_short_pause_of_the_agent_is_bridged() {
        for (restart, watched) in [(20, 90), (60, 0)] {
            let (mut earlier, mut later) = (AllPoints::new(at(0)), AllPoints::new(at(restart)));
            add_rounds(&mut earlier, 0..10, &[Labels::default()]);
            add_rounds(&mut later, restart..restart + 1, &[Labels::default()]);
            later.prepend(earlier);
            assert_eq!(later.watched(HOUR).as_secs(), watched);
        }
    }

    #[test]
    fn partial_rounds_count_as_watched_only_while_they_last() {
        let mut all = AllPoints::new(at(0));
        for round in 0..=10 {
            all.note_partial(at(round));
            add_rounds(&mut all, round..round + 1, &[]);
        }
        assert_eq!(all.watched(HOUR).as_secs(), 100);
        add_rounds(&mut all, 11..13, &[]);
        assert_eq!(all.watched(HOUR).as_secs(), 20);
    }

    #[test]
    fn rounds_that_could_not_read_do_not_count_as_watched() {
        let mut all = AllPoints::new(at(0));
        for round in 0..=30 {
            if (11..=20).contains(&round) {
                all.note_unreadable(at(round));
            }
            add_rounds(&mut all, round..round + 1, &[]);
        }
        let watched = |seconds| all.watched(Duration::from_secs(seconds)).as_secs();
        assert_eq!([60, 150, 250, 900].map(watched), [60, 100, 150, 200]);
    }
}
