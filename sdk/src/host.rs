use std::time::Duration;

use crate::{
    Action, Alert, Answer, Event, EventKind, Finding, Gap, Labels, Level, Point, Severity, Wish,
    query::QuerySpec,
};

pub(crate) type Reduce<'a> = &'a mut dyn FnMut(&[Point]) -> Option<f64>;

/// The agent as a policy sees it. It is real under WebAssembly, and fake in native tests.
pub(crate) trait Host {
    fn now(&self) -> Duration;
    fn interval(&self) -> Duration;
    fn window(&self, rule: &str, labels: &Labels) -> Option<Duration>;
    fn fixed_severity(&self, rule: &str, labels: &Labels) -> Option<Severity>;
    fn fact(&self, name: &str) -> Option<String>;
    fn topic_setting(&self, topic: &str, key: &str) -> Result<Option<String>, Gap>;
    fn topic_settings(&self, key: &str) -> (Vec<(String, String)>, Option<Gap>);
    fn broker_setting(&self, key: &str) -> Result<Option<String>, Gap>;
    fn watched(&self, series: &str, window: Duration) -> Duration;
    fn gap(&self, series: &str) -> Option<Gap>;
    fn events(&self, kind: EventKind, window: Duration) -> (Vec<Event>, Option<Gap>);
    fn state(&self) -> Vec<u8>;
    fn answer(&self, spec: &QuerySpec) -> Answer;
    fn reduce_points(&self, spec: &QuerySpec, reduce: Reduce) -> Answer;
    fn alerts(&self, rule: &str) -> Vec<Alert>;
    fn throttle_floor(&self, client: &Labels) -> Option<f64>;
    fn actions(&self, rule: &str) -> Vec<Action>;

    fn report(&self, rule: &str, finding: Finding);
    fn wish(&self, rule: &str, wish: Wish);
    fn undecided(&self, rule: &str, labels: &Labels, reason: &str);
    fn withdraw(&self, rule: &str, labels: &Labels);
    fn emit(&self, name: &str, labels: &Labels, value: f64);
    fn request(&self, series: &str, labels: &Labels);
    fn keep_state(&self, state: &[u8]);
    fn log(&self, level: Level, message: &str);
}
