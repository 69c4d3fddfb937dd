//! Names, labels, bounded history, and the reductions that policies ask for.

mod all_points;
mod history;
mod labels;
mod metric;
mod query;
mod reading;
mod store;
mod time;

pub use history::Point;
pub use labels::Labels;
pub use metric::{Kind, Metric, Scope, is_series_name};
pub use query::{Answer, Condition, Query, Reduction, Row};
pub use reading::{Coverage, Gap, Reading};
pub use store::{Retention, Sample, Store};
pub use time::{Timestamp, WallTime};

#[cfg(test)]
mod tests;
