//! For each limit, a guest just under it and one just over it.

use std::io::{Read, Seek};

use brokerguard::{policy::limits::*, series::Coverage};

use super::*;

/// Asserts that the probe can do `most` of something, and returns the error for one more.
#[track_caller]
fn one_more_than(behaviour: &str, most: usize) -> Result<Verdict, CallError> {
    evaluate(&behaving(behaviour, most, "")).unwrap();
    evaluate(&behaving(behaviour, most + 1, ""))
}

fn usage(config: &str) -> PolicyStatus {
    let mut harness = Harness::of(load_probe(config).unwrap());
    harness.outcome().unwrap();
    harness.status()
}

fn many_series(count: usize) -> impl Iterator<Item = (Labels, f64)> {
    (0..count).map(|topic| (Labels::new([("topic", topic.to_string())]), 0.0))
}

#[test]
fn fuel_is_counted_to_the_unit() {
    let spin = behaving("spin", 100_000, "");
    let fuel = usage(&spin).fuel;
    assert!(fuel > 100_000);
    evaluate(&format!("{spin}max_fuel = {fuel}")).unwrap();
    assert_refused!(evaluate(&format!("{spin}max_fuel = {}", fuel - 1)), CallError::OutOfFuel(_));
}

#[test]
fn an_endless_loop_runs_out_of_fuel() {
    assert_refused!(
        evaluate(&(behaving("forever", 0, "") + "max_time = '1m'")),
        CallError::OutOfFuel(500_000_000)
    );
}

#[test]
fn the_hosts_work_is_charged_to_the_plugin() {
    let mut harness =
        Harness::of(load_probe(&(behaving("queries", 100, "") + "max_fuel = 1000000")).unwrap());
    harness.record(many_series(200));
    harness.outcome().unwrap();
    harness.record(many_series(400));
    assert_refused!(harness.outcome(), CallError::OutOfFuel(_));
}

#[test]
fn the_clock_stops_what_fuel_does_not() {
    let limits = "max_fuel = 1_000_000_000_000_000\nmax_time = '2s'";
    evaluate(&(behaving("spin", 1_000_000, "") + limits)).unwrap();
    assert_refused!(evaluate(&(behaving("forever", 0, "") + limits)), CallError::TimedOut(time) if time.as_secs() == 2);
}

#[test]
fn memory_is_counted_to_the_byte() {
    let allocate = behaving("allocate", 30 << 20, "");
    let memory = usage(&allocate).memory;
    evaluate(&format!("{allocate}max_memory = {memory}")).unwrap();
    assert_refused!(
        evaluate(&format!("{allocate}max_memory = {}", memory - 1)),
        CallError::OutOfMemory(_)
    );
    assert_refused!(evaluate(&behaving("allocate", 31 << 20, "")), CallError::OutOfMemory(limit) if *limit == 32 << 20);
}

#[test]
fn several_memories_share_the_limit() {
    // With its own one page, 512 pages in all.
    let memories = |memories| HandmadePolicy { memories, ..HandmadePolicy::default() }.wasm();
    load(&memories(&[255, 256])).unwrap();
    assert_refused!(load(&memories(&[256, 256])), LoadError::Call(CallError::OutOfMemory(_)));
}

#[test]
fn tables_share_a_limit() {
    let tables = |all: usize| {
        HandmadePolicy { tables: &[1, all as u64 - 1], ..HandmadePolicy::default() }.wasm()
    };
    load(&tables(TABLE_ELEMENTS)).unwrap();
    assert_refused!(
        load(&tables(TABLE_ELEMENTS + 1)),
        LoadError::Call(CallError::TooMany { limit: TABLE_ELEMENTS, .. })
    );
}

#[test]
fn instances_are_limited() {
    let instances = |all: usize| {
        HandmadePolicy { further_instances: all - 2, ..HandmadePolicy::default() }.wasm()
    };
    load(&instances(INSTANCES)).unwrap();
    assert_refused!(load(&instances(INSTANCES + 1)), LoadError::Call(CallError::Crashed(why)) if why.contains("instance count"));
}

#[test]
fn the_stack_is_limited() {
    // The size of a frame is up to the compiler, so look for the depth at which it overflows.
    let depths: Vec<_> = (0..STACK_BYTES / 16).collect();
    let too_deep =
        depths.partition_point(|&depth| evaluate(&behaving("recurse", depth, "")).is_ok());
    assert!(too_deep > STACK_BYTES / 256, "{too_deep}");
    assert_refused!(one_more_than("recurse", too_deep - 1), CallError::StackOverflow);
}

#[test]
fn a_files_size_is_limited() {
    let padded = |size: u64| {
        let mut wasm = HandmadePolicy::default().wasm();
        // A custom section with no name, and its length in five bytes.
        let length = size - wasm.len() as u64 - 6;
        wasm.push(0);
        wasm.extend((0..5).map(|at| (length >> (7 * at)) as u8 & 0x7f | u8::from(at < 4) << 7));
        wasm.resize(size as usize, 0);
        wasm
    };
    load(&padded(FILE_BYTES)).unwrap();
    assert_refused!(load(&padded(FILE_BYTES + 1)), LoadError::Unreadable(why) if why.contains("64 MiB"));
}

#[test]
fn a_state_that_is_too_large_leaves_every_rule_undecided() {
    assert_eq!(evaluate(&behaving("state", STATE_BYTES, "")).unwrap().undecided, []);
    let marks = evaluate(&behaving("state", STATE_BYTES + 1, "")).unwrap().undecided;
    assert_eq!(marks.len(), 2);
    assert!(marks[0].labels.is_empty() && marks[0].reason.contains("larger than 256 KiB"));
}

#[test]
fn handles_are_limited() {
    assert_refused!(one_more_than("handles", HANDLES), CallError::Crashed(why) if why.contains("handle"));
}

#[test]
fn declarations_are_limited() {
    assert_refused!(one_more_than("rules", RULES), CallError::TooMany { limit: RULES, .. });
    assert_refused!(one_more_than("inputs", INPUTS), CallError::TooMany { limit: INPUTS, .. });
    assert_refused!(one_more_than("outputs", OUTPUTS), CallError::TooMany { limit: OUTPUTS, .. });
}

#[test]
fn labels_are_limited() {
    assert_refused!(one_more_than("labels", LABELS), CallError::TooMany { limit: LABELS, .. });
}

#[test]
fn a_name_is_limited() {
    load_probe(&behaving("declare-rule", 0, &"x".repeat(NAME_BYTES))).unwrap();
    assert_refused!(
        load_probe(&behaving("declare-rule", 0, &"x".repeat(NAME_BYTES + 1))),
        LoadError::Call(CallError::InvalidArgument { what: "name", .. })
    );
}

#[test]
fn one_call_is_limited() {
    evaluate(&behaving("say", CALL_BYTES, "x")).unwrap();
    assert_refused!(evaluate(&behaving("say", CALL_BYTES + 1, "x")), CallError::Crashed(why) if why.contains("too much data"));
}

#[test]
fn much_long_text_fails_no_evaluation() {
    let count = 2 * HELD_BYTES / (64 << 10);
    assert_eq!(evaluate(&behaving("output", count, "")).unwrap().findings.len(), count);
}

#[test]
fn answers_count_against_that_limit_only_while_they_are_held() {
    let outcome = |behaviour, count| {
        let mut harness =
            Harness::of(load_probe(&(behaving(behaviour, count, "") + "max_time = '1m'")).unwrap());
        harness.record(many_series(10_000));
        harness.outcome()
    };
    outcome("answers", 26).unwrap();
    assert_refused!(outcome("answers", 27), CallError::HoldsTooMuch);
    outcome("queries", 27).unwrap();
}

#[test]
fn long_text_is_cut() {
    let summary =
        |count, text| evaluate(&behaving("say", count, text)).unwrap().findings.remove(0).summary;
    assert_eq!(summary(TEXT_BYTES, "x"), "x".repeat(TEXT_BYTES));
    for cut in [summary(TEXT_BYTES + 1, "x"), summary(TEXT_BYTES, "é"), summary(TEXT_BYTES, "\x1b")]
    {
        assert!(cut.len() <= TEXT_BYTES && cut.ends_with('…'), "{cut}");
    }
}

#[test]
fn of_too_many_findings_the_least_severe_become_undecided() {
    let all = evaluate(&behaving("findings", FINDINGS, "")).unwrap();
    assert_eq!((all.findings.len(), all.undecided.len()), (FINDINGS, 0));

    let cut = evaluate(&behaving("findings", FINDINGS + 1, "")).unwrap();
    assert_eq!((cut.findings.len(), &*cut.findings[0].rule), (FINDINGS, "first"));
    assert!(cut.is_undecided("second", &Labels::default()));
    assert!(!cut.is_undecided("first", &Labels::default()));
}

#[test]
fn findings_are_cut_by_the_operators_severity() {
    let tuning = "rule.second.override = [{ topic = '19999', severity = 'critical' }]";
    let findings = evaluate(&(behaving("findings", 20_000, "") + tuning)).unwrap().findings;
    assert_eq!(findings[0].labels.get("topic"), Some("19999"));
    let more = &findings[FINDINGS - 1];
    assert_eq!((&*more.rule, more.labels.get("findings")), ("second", Some("cut")));
    assert!(more.summary.starts_with("18001 more "), "{more:?}");
}

#[test]
fn of_too_many_wishes_those_of_the_most_severe_rule_stay() {
    let wish =
        |rule, hook| format!("{{ kind = 'run-hook', rule = '{rule}', target.hook = '{hook}' }}");
    let mut wishes: Vec<_> = (0..WISHES).map(|hook| wish("second", hook)).collect();
    wishes.push(wish("first", WISHES));
    let settings = format!("settings.do = 'wish'\nsettings.wishes = [{}]", wishes.join(", "));
    let verdict = evaluate(&settings).unwrap();
    assert_eq!((verdict.wishes.len(), &*verdict.wishes[WISHES - 1].rule), (WISHES, "first"));
    assert!(verdict.undecided[0].reason.contains("1 were cut"), "{:?}", verdict.undecided);
}

#[test]
fn output_that_is_cut_is_not_taken_as_complete() {
    for extra in [0, 1] {
        let wishes = evaluate(&behaving("wishes", WISHES + extra, "")).unwrap();
        assert_eq!((wishes.wishes.len(), wishes.undecided.len()), (WISHES, extra));

        let marks = evaluate(&behaving("undecided", UNDECIDED + extra, "")).unwrap();
        assert_eq!(marks.undecided.len(), [UNDECIDED, 1][extra]);
        assert_eq!(marks.is_undecided("first", &Labels::default()), extra == 1);

        let emitted =
            evaluate(&behaving("emit", EMITTED_VALUES + extra, "")).unwrap().series.remove(0);
        assert_eq!(emitted.values.len(), EMITTED_VALUES);
        assert_eq!(emitted.coverage, [Coverage::Complete, Coverage::Partial][extra]);
    }
}

#[test]
fn log_lines_are_limited() {
    let log = |lines| {
        let mut harness = Harness::of(load_probe(&behaving("log", lines, "one\nline")).unwrap());
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        let subscriber = tracing_subscriber::fmt().with_writer(file.clone()).finish();
        tracing::subscriber::with_default(subscriber, || harness.outcome().unwrap());
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        (text.matches(r"one\nline").count(), text.lines().count())
    };
    assert_eq!(log(LOG_LINES), (LOG_LINES, LOG_LINES));
    assert_eq!(log(LOG_LINES + 1), (LOG_LINES, LOG_LINES + 1));
    assert_eq!(log(10_000), (LOG_LINES, LOG_LINES + 1));
}
