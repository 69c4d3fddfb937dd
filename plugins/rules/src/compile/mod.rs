//! Compiles the rule files. A rule that cannot be evaluated is refused, and the others are not.

mod across_brokers;
mod alert;
mod file;
mod functions;
mod lowering;
mod names;
pub(crate) mod refusal;
mod scan;
mod selectors;

use std::{cmp::Reverse, collections::BTreeMap};

use brokerguard_sdk::{File, Loading};
use file::WrittenRule;
use lowering::Surroundings;
use refusal::{MAX_PROGRAM_BYTES, MAX_RULES, Refusal};

use crate::program::{Entry, Program};

const MAX_INPUTS: usize = 1_000;

pub(crate) fn program(loading: &dyn Loading, labels: &BTreeMap<String, String>) -> Program {
    let previous = Program::decode(&loading.previous());
    let files = Vec::from_iter(loading.files().into_iter().map(|File { path, text, .. }| {
        let rules = text.and_then(|text| file::parse(&text));
        (path, rules)
    }));
    let all_rules = files.iter().flat_map(|(_, rules)| rules.iter().flatten());
    let recordings = all_rules.filter(|rule| rule.is_recording).collect();
    let surroundings = Surroundings { loading, labels, recordings };

    let mut builder = Builder::default();
    for (path, rules) in &files {
        let earlier = Vec::from_iter(previous.entries.iter().filter(|entry| entry.file == *path));
        match rules {
            Ok(rules) => builder.add_file(path, rules, &earlier, &surroundings),
            Err(reason) => {
                let kept = if earlier.is_empty() { "" } else { " Its earlier rules keep running." };
                let text = format!("{path} is refused: {}.{kept}", shortened(reason));
                builder.program.refused_files.insert(path.clone(), text);
                for entry in earlier {
                    builder.add(entry.clone());
                }
            }
        }
    }
    builder.warnings.extend(names::assign(&mut builder.program.entries, &previous.entries));
    let mut program = builder.program;
    let refusals = program.entries.iter().filter_map(Entry::refusal_text);
    for text in program.refused_files.values().cloned().chain(refusals).chain(builder.warnings) {
        loading.warn(&text);
    }
    program.entries.sort_by_key(|entry| Reverse(entry.alert.as_ref().map(|alert| alert.severity)));
    program
}

#[derive(Default)]
struct Builder {
    program: Program,
    bytes: usize,
    warnings: Vec<String>,
}

impl Builder {
    fn add_file(
        &mut self,
        path: &str,
        rules: &[WrittenRule],
        earlier: &[&Entry],
        surroundings: &Surroundings,
    ) {
        let mut counts = BTreeMap::new();
        for rule in rules.iter().filter(|rule| !rule.is_recording) {
            if self.program.entries.len() == MAX_RULES {
                let text = format!(
                    "the end of {path} is refused: there may be {MAX_RULES} rules in all; remove some."
                );
                self.program.refused_files.insert(path.into(), text);
                return;
            }
            let name = names::of_alert(&rule.name);
            let repeat = *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(0);
            let written_as = (name.clone(), repeat);
            let compiled = rule.body.as_ref().map_err(Refusal::clone);
            let (alert, refusal) =
                match compiled.and_then(|body| alert::compile(&name, body, surroundings)) {
                    Ok((alert, warnings)) => {
                        self.warnings
                            .extend(warnings.iter().map(|text| format!("{name} in {path} {text}")));
                        (Some(alert), None)
                    }
                    Err(refusal) => {
                        let earlier = earlier.iter().find(|entry| entry.written_as == written_as);
                        (
                            earlier.and_then(|entry| entry.alert.clone()),
                            Some(shortened(&refusal.to_string())),
                        )
                    }
                };
            self.add(Entry { name, file: path.into(), written_as, alert, refusal });
        }
    }

    fn add(&mut self, mut entry: Entry) {
        let size = postcard::to_allocvec(&entry).map_or(0, |bytes| bytes.len());
        let selectors = entry.alert.iter().flat_map(|alert| alert.expression.selectors());
        let inputs = &mut self.program.inputs;
        if self.bytes + size > MAX_PROGRAM_BYTES
            || inputs.len() + selectors.clone().count() > MAX_INPUTS
        {
            (entry.alert, entry.refusal) = (None, Some(Refusal::NoRoom.to_string()));
        } else {
            self.bytes += size;
            for selector in selectors {
                let history = inputs.entry(selector.series.clone()).or_default();
                *history = selector.history().max(*history);
            }
        }
        if self.program.entries.len() < MAX_RULES {
            self.program.entries.push(entry);
        }
    }
}

/// A reason may quote much of a file.
fn shortened(reason: &str) -> String {
    const LONGEST: usize = 300;
    let head = &reason[..reason.floor_char_boundary(LONGEST)];
    if head.len() < reason.len() { format!("{head}…") } else { head.into() }
}
