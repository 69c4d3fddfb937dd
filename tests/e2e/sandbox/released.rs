//! The WIT against version 1.0.0 as it was released, which the kept plugin carries in its types.

use std::{collections::BTreeSet, mem};

use brokerguard::collect::catalog::Catalog;
use wit_component::WitPrinter;

use super::*;

const WIT: &str = include_str!("../../../wit/policy.wit");

/// Each type and function after the blocks that it is in, without those that are marked `@since`.
fn declarations(wit: &str) -> BTreeSet<String> {
    let (mut all, mut blocks, mut mark) = (BTreeSet::new(), Vec::new(), "");
    for line in wit.lines().map(str::trim) {
        match line.split([' ', '(']).next().unwrap() {
            "" | "//" | "///" | "package" | "import" => {}
            "@since" => mark = line,
            "}" => {
                blocks.pop();
            }
            // A component does not keep the name of its world.
            "world" => blocks.push(String::new()),
            _ if line.ends_with('{') => blocks.push(format!("{}{line} ", mem::take(&mut mark))),
            _ => {
                all.insert(format!("{}{}{line}", mem::take(&mut mark), blocks.concat()));
            }
        }
    }
    all.retain(|declaration| !declaration.contains("@since"));
    all
}

fn differences(wit: &str) -> Vec<String> {
    let decoded = wit_component::decode(KEPT_PROBE).unwrap();
    let mut released = String::new();
    for (package, _) in decoded.resolve().packages.iter() {
        let mut printer = WitPrinter::default();
        printer.print(decoded.resolve(), package, &[]).unwrap();
        released += &printer.output.to_string();
    }
    declarations(&released).symmetric_difference(&declarations(wit)).cloned().collect()
}

#[test]
fn the_interface_is_what_the_kept_plugin_was_built_for() {
    assert_eq!(differences(WIT), [""; 0], "nothing may change, and an addition needs @since");
}

#[test]
fn policies_that_were_compiled_for_later_versions_still_run() {
    let known = brokerguard::daemon::known_series(&Catalog::built_in());
    for wasm in [
        &include_bytes!("../../fixtures/saturation-1.1.0.wasm")[..],
        &include_bytes!("../../fixtures/clients-1.2.0.wasm")[..],
        &include_bytes!("../../fixtures/clients-1.3.0.wasm")[..],
    ] {
        let compiled = compile_with(&loader(), wasm).unwrap();
        let mut harness = Harness::of(compiled.configure(&policies(""), &known).unwrap());
        harness.node.broker = true;
        let verdict = harness.outcome().unwrap();
        assert!(verdict.undecided.iter().any(|it| it.reason.contains("could not be read")));
    }
}

#[test]
fn only_a_marked_addition_goes_unnoticed() {
    let now = "now: func() -> u64;";
    for (old, new) in [
        (now, ""),
        (now, "now: func() -> u32;"),
        (now, "now: func() -> u64;\nlater: func();"),
        ("top: func(count: u32);", "top: func(count: u64);"),
        ("withdraw: func(", "retract: func("),
        ("unreadable,", "unreadable,\nstale,"),
        ("export evaluate:", "export stop: func();\nexport evaluate:"),
    ] {
        assert!(!differences(&WIT.replace(old, new)).is_empty(), "{old:?} became {new:?}");
    }
    let marked = format!("{now}\n@since(version = 1.1.0)\nlater: func();");
    assert_eq!(differences(&WIT.replace(now, &marked)), [""; 0]);
}

mod written_for_the_release {
    include!("../../fixtures/policy-0.1.0.rs");

    #[test]
    fn it_builds_with_this_sdk_and_judges_as_before() {
        let mut bench = brokerguard_sdk::testing::Bench::new(HotTopics::default());
        bench.ramp("kafka.topic.io", [("topic", "orders"), ("direction", "in")], Size::mib(80));
        assert_eq!(bench.run(minutes(5)).finding("hot-topic").summary, "orders takes 80 MiB/s");
    }
}
