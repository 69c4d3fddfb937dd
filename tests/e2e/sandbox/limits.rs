//! For each limit, a guest just under it and one just over it.

use std::io::{Read, Seek};

use brokerguard::{policy::limits::*, series::Coverage};

use super::*;

/// `most` passes, and one more fails with `expected`.
#[track_caller]
fn assert_limit(deed: &str, most: usize, expected: &str) {
    evaluate(&act(deed, most, "")).unwrap();
    assert_refused(evaluate(&act(deed, most + 1, "")), expected);
}

fn usage(config: &str) -> PolicyStatus {
    let mut world = World::of(load_probe(config).unwrap());
    world.outcome().unwrap();
    world.status()
}

fn many_series(count: usize) -> impl Iterator<Item = (Labels, f64)> {
    (0..count).map(|topic| (Labels::new([("topic", topic.to_string())]), 0.0))
}

#[test]
fn fuel_is_counted_to_the_unit() {
    let spin = act("spin", 100_000, "");
    let fuel = usage(&spin).fuel;
    assert!(fuel > 100_000);
    evaluate(&format!("{spin}max_fuel = {fuel}")).unwrap();
    assert_refused(evaluate(&format!("{spin}max_fuel = {}", fuel - 1)), "more than its max_fuel");
}

#[test]
fn an_endless_loop_runs_out_of_fuel() {
    assert_refused(evaluate(&(act("forever", 0, "") + "max_time = '1m'")), "max_fuel of 500000000");
}

#[test]
fn the_hosts_work_is_charged_to_the_plugin() {
    let mut world =
        World::of(load_probe(&(act("queries", 100, "") + "max_fuel = 1000000")).unwrap());
    world.record(many_series(200));
    world.outcome().unwrap();
    world.record(many_series(400));
    assert_refused(world.outcome(), "more than its max_fuel");
}

#[test]
fn the_clock_stops_what_fuel_does_not() {
    let limits = "max_fuel = 1_000_000_000_000_000\nmax_time = '2s'";
    evaluate(&(act("spin", 1_000_000, "") + limits)).unwrap();
    assert_refused(evaluate(&(act("forever", 0, "") + limits)), "longer than its max_time of 2s");
}

#[test]
fn memory_is_counted_to_the_byte() {
    let allocate = act("allocate", 30 << 20, "");
    let memory = usage(&allocate).memory;
    evaluate(&format!("{allocate}max_memory = {memory}")).unwrap();
    assert_refused(evaluate(&format!("{allocate}max_memory = {}", memory - 1)), "its max_memory");
    assert_refused(evaluate(&act("allocate", 31 << 20, "")), "max_memory of 32.0 MiB");
}

#[test]
fn several_memories_share_the_limit() {
    // With its own one page, 512 pages in all.
    let memories = |memories| Tiny { memories, ..Tiny::default() }.wasm();
    load(&memories(&[255, 256])).unwrap();
    assert_refused(load(&memories(&[256, 256])), "max_memory of 32.0 MiB");
}

#[test]
fn tables_share_a_limit() {
    let tables = |all: usize| Tiny { tables: &[1, all as u64 - 1], ..Tiny::default() }.wasm();
    load(&tables(TABLE_ELEMENTS)).unwrap();
    assert_refused(load(&tables(TABLE_ELEMENTS + 1)), "more than 100000 elements");
}

#[test]
fn instances_are_limited() {
    let instances = |all: usize| Tiny { further_instances: all - 2, ..Tiny::default() }.wasm();
    load(&instances(INSTANCES)).unwrap();
    assert_refused(load(&instances(INSTANCES + 1)), "instance count too high");
}

#[test]
fn the_stack_is_limited() {
    // The size of a frame is up to the compiler, so look for the depth at which it overflows.
    let depths: Vec<_> = (0..STACK_BYTES / 16).collect();
    let too_deep = depths.partition_point(|&depth| evaluate(&act("recurse", depth, "")).is_ok());
    assert!(too_deep > STACK_BYTES / 256, "{too_deep}");
    assert_limit("recurse", too_deep - 1, "overflowed its stack of 512 KiB");
}

#[test]
fn a_files_size_is_limited() {
    let padded = |size: u64| {
        let mut wasm = Tiny::default().wasm();
        // A custom section with no name, and its length in five bytes.
        let length = size - wasm.len() as u64 - 6;
        wasm.push(0);
        wasm.extend((0..5).map(|at| (length >> (7 * at)) as u8 & 0x7f | u8::from(at < 4) << 7));
        wasm.resize(size as usize, 0);
        wasm
    };
    load(&padded(FILE_BYTES)).unwrap();
    assert_refused(load(&padded(FILE_BYTES + 1)), "larger than the limit of 64 MiB");
}

#[test]
fn state_is_limited() {
    assert_limit("state", STATE_BYTES, "state is larger than 256 KiB");
}

#[test]
fn handles_are_limited() {
    assert_limit("handles", HANDLES, "handle");
}

#[test]
fn declarations_and_labels_are_limited() {
    assert_limit("rules", RULES, "more than 64 rules");
    assert_limit("inputs", INPUTS, "more than 256 series to read");
    assert_limit("outputs", OUTPUTS, "more than 64 series to emit");
    assert_limit("labels", LABELS, "more than 16 labels");
    load_probe(&act("declare-rule", 0, &"x".repeat(NAME_BYTES))).unwrap();
    assert_refused(load_probe(&act("declare-rule", 0, &"x".repeat(NAME_BYTES + 1))), "a name is");
}

#[test]
fn one_call_is_limited() {
    evaluate(&act("say", CALL_BYTES, "x")).unwrap();
    assert_refused(evaluate(&act("say", CALL_BYTES + 1, "x")), "too much data");
}

#[test]
fn all_output_together_is_limited() {
    assert_limit("output", HELD_BYTES / (65 << 10) + 2, "took more than 16 MiB");
}

#[test]
fn answers_count_against_that_limit_only_while_they_are_held() {
    let outcome = |deed, count| {
        let mut world = World::of(load_probe(&(act(deed, count, "") + "max_time = '1m'")).unwrap());
        world.record(many_series(10_000));
        world.outcome()
    };
    outcome("answers", 26).unwrap();
    assert_refused(outcome("answers", 27), "took more than 16 MiB");
    outcome("queries", 27).unwrap();
}

#[test]
fn long_text_is_cut() {
    let summary =
        |count, text| evaluate(&act("say", count, text)).unwrap().findings.remove(0).summary;
    assert_eq!(summary(TEXT_BYTES, "x"), "x".repeat(TEXT_BYTES));
    for cut in [summary(TEXT_BYTES + 1, "x"), summary(TEXT_BYTES, "é"), summary(TEXT_BYTES, "\x1b")]
    {
        assert!(cut.len() <= TEXT_BYTES && cut.ends_with('…'), "{cut}");
    }
}

#[test]
fn of_too_many_findings_the_most_severe_stand_and_the_rest_do_not_resolve() {
    let all = evaluate(&act("findings", FINDINGS, "")).unwrap();
    assert_eq!((all.findings.len(), all.undecided.len()), (FINDINGS, 0));

    let cut = evaluate(&act("findings", FINDINGS + 1, "")).unwrap();
    assert_eq!((cut.findings.len(), &*cut.findings[0].rule), (FINDINGS, "first"));
    assert!(cut.is_undecided("second", &Labels::default()));
    assert!(!cut.is_undecided("first", &Labels::default()));
}

#[test]
fn too_many_wishes_marks_or_values_are_cut_and_leave_the_rest_undecided() {
    for extra in [0, 1] {
        let wishes = evaluate(&act("wishes", WISHES + extra, "")).unwrap();
        assert_eq!((wishes.wishes.len(), wishes.undecided.len()), (WISHES, extra));

        let marks = evaluate(&act("undecided", UNDECIDED + extra, "")).unwrap();
        assert_eq!(marks.undecided.len(), [UNDECIDED, 1][extra]);
        assert_eq!(marks.is_undecided("first", &Labels::default()), extra == 1);

        let emitted = evaluate(&act("emit", EMITTED_VALUES + extra, "")).unwrap().series.remove(0);
        assert_eq!(emitted.values.len(), EMITTED_VALUES);
        assert_eq!(emitted.coverage, [Coverage::Complete, Coverage::Partial][extra]);
    }
}

#[test]
fn log_lines_are_limited_and_cannot_be_forged() {
    let log = |lines| {
        let mut world = World::of(load_probe(&act("log", lines, "one\nline")).unwrap());
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        let subscriber = tracing_subscriber::fmt().with_writer(file.clone()).finish();
        tracing::subscriber::with_default(subscriber, || world.outcome().unwrap());
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        (text.matches(r"one\nline").count(), text.lines().count())
    };
    assert_eq!(log(LOG_LINES), (LOG_LINES, LOG_LINES));
    assert_eq!(log(LOG_LINES + 1), (LOG_LINES, LOG_LINES + 1));
    assert_eq!(log(10_000), (LOG_LINES, LOG_LINES + 1));
}
