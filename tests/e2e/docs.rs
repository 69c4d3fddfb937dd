//! Every example and link in the manual. `authoring` also follows its guide to writing a policy,
//! and `packages` its ways to install.

mod commands;
mod configs;
mod links;
pub(crate) mod page;

use page::Page;

/// Those that `commands` and `configs` check.
const CHECKED: [&str; 6] = ["sh", "toml", "ini", "properties", "http", "json"];
/// Output, drawings and source code.
const SHOWN: [&str; 5] = ["text", "rust", "python", "diff", "yaml"];

#[test]
fn no_example_escapes_its_check_by_its_language() {
    for block in Page::all().flat_map(Page::blocks) {
        let is_known = CHECKED.contains(&block.language) || SHOWN.contains(&block.language);
        assert!(is_known, "{}: mark it as one of {CHECKED:?} or {SHOWN:?}", block.place);
    }
}

/// Fails with every fault at once, each with its place, or if there was nothing to check.
#[track_caller]
fn all_hold(results: impl IntoIterator<Item = (String, Result<(), String>)>) {
    let results: Vec<_> = results.into_iter().collect();
    assert!(!results.is_empty(), "the manual has no such example");
    let told = |(place, result): (_, Result<_, _>)| Some(format!("{place}: {}\n", result.err()?));
    let faults: String = results.into_iter().filter_map(told).collect();
    assert!(faults.is_empty(), "{faults}");
}
