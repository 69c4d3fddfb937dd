//! Predicts when a disk will be full. The sooner that is, the less history it needs.

use std::time::Duration;

use brokerguard_sdk::{Point, Round};

use crate::trend::{self, PARTS, between, lowest};

#[derive(Clone, Copy)]
pub(crate) struct Forecast {
    /// The disk fills at this many bytes a second.
    pub rate: f64,
    /// The rate was measured over this time.
    pub span: Duration,
    pub left: Duration,
}

/// Looks at the window, its last third and the last few rounds, and returns the soonest forecast.
pub(crate) fn forecast(
    round: &Round,
    points: &[Point],
    room: f64,
    is_firing: bool,
) -> Option<Forecast> {
    let (window, now) = (round.window(), round.now());
    let view = |part: Duration, horizon: Duration| {
        let part = part.max(round.interval() * 2);
        let rate = trend::rate(points, part, is_firing)?;
        let left = Duration::try_from_secs_f64(room.max(0.0) / rate).ok()?;
        (left < horizon).then_some(Forecast { rate, span: part * PARTS, left })
    };
    // A short fall is normal between retention passes, unless it goes below the previous low.
    let is_below_previous_low = |forecast: &Forecast| {
        let start = now.saturating_sub(forecast.span);
        let before = between(points, start.saturating_sub(window / 10), start);
        let latest = points.last().map_or(room, |point| point.value);
        lowest(before).is_none_or(|low| latest < low - trend::largest_rise(before) / 2.0)
    };
    let views = [
        view(window / PARTS, Duration::MAX),
        view(window / 12, window),
        view(window / 180, window / 4).filter(is_below_previous_low),
    ];
    views.into_iter().flatten().min_by_key(|forecast| forecast.left)
}

/// More traffic means a deeper fall between retention passes, which looks like filling. So only the
/// peaks count here, unless the disk would be full before the next pass.
pub(crate) fn forecast_while_limits_rise(
    round: &Round,
    points: &[Point],
    room: f64,
) -> Option<Forecast> {
    // At the default window, this is a little over Kafka's default of 5 minutes between passes.
    let (now, pass) = (round.now(), round.window() / 12 + round.interval() * 2);
    let lately = between(points, now.saturating_sub(pass), now);
    let last_pass = lately.iter().max_by(|a, b| a.value.total_cmp(&b.value))?;
    let until_next_pass = (last_pass.at + pass).saturating_sub(now);
    let imminent = forecast(round, points, room, false).filter(|it| it.left < until_next_pass);
    imminent.or_else(|| forecast(round, &trend::peaks(points, pass), room, false))
}
