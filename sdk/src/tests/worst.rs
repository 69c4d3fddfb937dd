use super::*;

const MOST: usize = 5;
const SEVERITIES: [Severity; 3] = [Severity::Info, Severity::Warning, Severity::Critical];

/// The last digit of a topic's lag picks its severity.
#[derive(Default, Serialize, Deserialize)]
struct Capped;

fn severity_of(lag: f64) -> Severity {
    SEVERITIES[lag as usize % 10 % 3]
}

impl Policy for Capped {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([LAG]);
        policy.rule("behind", |_, round| {
            let case =
                |row: Row| Case::new(row.labels, severity_of(row.value), row.value, row.value);
            let cases = round.query(LAG).rows()?.into_iter().map(case).collect();
            round.report_worst(MOST, cases, |lag| Finding::new(format!("lag {lag}")));
            Ok(())
        });
    }
}

fn topic(number: u64) -> Labels {
    Labels::NONE.with("topic", number)
}

#[test]
fn a_new_critical_displaces_a_firing_warning_which_does_not_resolve() {
    let mut bench = Bench::new(Capped);
    for number in 1..=5 {
        bench.set(LAG, topic(number), 100.0 * number as f64 + 1.0);
    }
    assert_eq!(bench.run(minutes(1)).firing().len(), 5);

    let outcome = bench.set(LAG, topic(6), 2).run(minutes(5));
    let stated = outcome.findings_of("behind");
    assert_eq!(stated[0].labels, topic(6));
    assert_eq!(stated[5].summary, "1 more finding beyond the limit of 5. The worst: lag 101");
    assert_eq!(outcome.firing().len(), 7);
}

#[test]
fn no_case_is_left_out_for_a_less_severe_one() {
    for seed in 0..50_u64 {
        let draw = |round: u64, number: u64| {
            let mut hasher = std::hash::DefaultHasher::new();
            std::hash::Hash::hash(&(seed, round, number), &mut hasher);
            std::hash::Hasher::finish(&hasher) % 1_000
        };
        let mut bench = Bench::new(Capped);
        bench.severity_for("behind", topic(0), Severity::Critical);
        for round in 0..10 {
            bench.remove(LAG, []);
            let mut cut = Vec::new();
            for number in 0..draw(round, 99) % 20 {
                let lag = draw(round, number) as f64;
                bench.set(LAG, topic(number), lag);
                let severity = if number == 0 { Severity::Critical } else { severity_of(lag) };
                cut.push((topic(number), severity));
            }
            let outcome = bench.step();
            let stated = outcome.findings_of("behind");
            let is_kept = |labels: &Labels| stated.iter().any(|each| each.labels == *labels);
            let kept: Vec<_> = cut.extract_if(.., |(labels, _)| is_kept(labels)).collect();

            let worst_cut = cut.iter().map(|(_, severity)| *severity).max();
            assert!(kept.iter().all(|(_, severity)| Some(*severity) >= worst_cut), "seed {seed}");
            let more = stated.iter().find(|each| each.labels.get("findings").is_some());
            assert_eq!(more.and_then(|it| it.severity), worst_cut, "seed {seed}");
            assert!(more.is_none_or(|it| it.summary.starts_with(&format!("{} more", cut.len()))));
        }
    }
}
