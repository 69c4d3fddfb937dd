//! Names, labels, bounded history, and the reductions that policies ask for.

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
pub use query::{Answer, Query, Reduction, Row};
pub use reading::{Coverage, Gap, Reading};
pub use store::{Sample, Store};
pub use time::{Timestamp, WallTime};

#[cfg(test)]
mod tests;
