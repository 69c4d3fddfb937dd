//! The SDK's bench has reductions of its own. A policy's native tests are worth only as much as
//! those agree with the agent's.

use std::cell::RefCell;

use brokerguard::series::{Answer, Query};
use brokerguard_sdk::{self as sdk, testing::Bench};

use super::*;

const REDUCTIONS: [&str; 8] =
    ["latest", "increase", "rate", "trend", "min", "max", "mean", "points"];

thread_local!(static ANSWERS: RefCell<Vec<sdk::Answer>> = RefCell::default());

/// Each reduction, over each window, with and without the later steps.
fn questions() -> impl Iterator<Item = (&'static str, Duration, bool)> {
    let windows = [0, 10, 25, 600].map(Duration::from_secs);
    let pairs = REDUCTIONS.into_iter().flat_map(move |name| windows.map(|window| (name, window)));
    pairs.flat_map(|(name, window)| [false, true].map(|narrowed| (name, window, narrowed)))
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Asker;

impl sdk::Policy for Asker {
    fn describe(&self, policy: &mut sdk::Manifest<Self>) {
        policy.reads_over(Duration::from_secs(600), [INPUT]);
        policy.rule("ask", |_, round| {
            let answers = questions().map(|(reduction, window, narrowed)| {
                let query = round.query(INPUT).over(window);
                let query = match reduction {
                    "increase" => query.increase(),
                    "rate" => query.rate(),
                    "trend" => query.trend(),
                    "min" => query.min(),
                    "max" => query.max(),
                    "mean" => query.mean(),
                    "points" => query.points(),
                    _ => query,
                };
                if narrowed {
                    query.matching("side", "0").sum_by(["topic"]).above(0.001).top(2).answer()
                } else {
                    query.answer()
                }
            });
            ANSWERS.set(answers.collect());
            Ok(())
        });
    }
}

fn outline(labels: Labels, value: f64, span: Duration, points: usize) -> String {
    // The two sum in different orders, and so round differently.
    format!("{labels} {} {span:?} {points}", (value * 1e6 + 0.25).floor())
}

#[test]
fn the_bench_answers_as_the_agent_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut bench, mut harness) =
        (Bench::new(Asker), Harness { at: Timestamp::from_millis(1 << 40), ..Harness::default() });
    // No more rounds than the agent keeps unthinned.
    for round in 0..30 {
        let mut values = Vec::new();
        for series in 0..12 {
            let texts = [series % 3, series / 3 % 2, series / 6].map(|each| each.to_string());
            let pairs = [("topic", &*texts[0]), ("side", &*texts[1]), ("partition", &*texts[2])];
            if round == 0 || random.u8(..8) == 0 {
                bench.remove(INPUT, pairs);
            } else {
                let value = random.f64() * 100.0;
                bench.set(INPUT, pairs, value);
                values.push((Labels::new(pairs), value));
            }
        }
        harness.record(values);
        bench.step();

        for (question @ (reduction, window, narrowed), fake) in questions().zip(ANSWERS.take()) {
            let mut query = Query {
                name: INPUT.into(),
                reduction: serde_json::from_value(reduction.into()).unwrap(),
                window,
                ..Query::default()
            };
            if narrowed {
                query.matching = Labels::new([("side", "0")]);
                query.sum_by = Some(vec!["topic".into()]);
                query.above = Some(0.001);
                query.top = Some(2);
            }
            match (harness.store.answer(&query).0, fake) {
                (Answer::Absent, sdk::Answer::Absent)
                | (Answer::Unreadable, sdk::Answer::Unreadable) => {}
                (
                    Answer::Values { rows, partial },
                    sdk::Answer::Values { rows: fake_rows, partial: fake_partial, .. },
                ) => {
                    let real: Vec<_> = rows
                        .into_iter()
                        .map(|row| outline(row.labels, row.value, row.span, row.points.len()))
                        .collect();
                    let fake: Vec<_> = fake_rows
                        .iter()
                        .map(|row| {
                            outline(
                                Labels::new(row.labels.iter()),
                                row.value,
                                row.span,
                                row.points.len(),
                            )
                        })
                        .collect();
                    assert_eq!(
                        (real, partial),
                        (fake, fake_partial),
                        "{question:?} in round {round}"
                    );
                }
                differing => panic!("{question:?} in round {round}: {differing:?}"),
            }
        }
    }
}
