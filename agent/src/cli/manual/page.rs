//! One man page for all the commands.

use std::io::{self, Write};

use clap::{Arg, Command};
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};

use crate::{
    cli::{EX_CONFIG, EX_UNAVAILABLE, EX_USAGE},
    config,
};

const EXIT_CODES: [(u8, &str); 5] = [
    (0, "Success."),
    (1, "Any other failure, unless the command says otherwise."),
    (EX_USAGE, "The command line is wrong."),
    (EX_UNAVAILABLE, "The agent does not answer."),
    (EX_CONFIG, "The config, or a scenario, is wrong."),
];

pub(super) fn write(root: Command, out: &mut dyn Write) -> io::Result<()> {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    let man = Man::new(root.clone());
    man.render_title(out)?;
    man.render_name_section(out)?;
    man.render_synopsis_section(out)?;
    man.render_options_section(out)?;

    let mut page = Roff::new();
    page.control("SH", ["COMMANDS"]);
    for command in root.get_subcommands() {
        describe(command, &mut page);
    }
    page.control("SH", ["EXIT STATUS"]);
    for (code, meaning) in EXIT_CODES {
        define(&code.to_string(), meaning, &mut page);
    }
    page.control("SH", ["FILES"]);
    define(config::DEFAULT_PATH, "The config. Files in conf.d beside it are merged in.", &mut page);
    page.to_writer(out)
}

fn describe(command: &Command, page: &mut Roff) {
    if command.is_hide_set() {
        return;
    }
    if command.has_subcommands() {
        for inner in command.get_subcommands() {
            describe(inner, page);
        }
        return;
    }
    let usage = command.clone().render_usage().to_string();
    page.control("SS", [usage.trim_start_matches("Usage: ")]);
    if let Some(about) = command.get_long_about().or(command.get_about()) {
        page.text([roman(about.to_string())]);
    }
    let is_own = |arg: &&Arg| !arg.is_global_set() && !arg.is_hide_set() && arg.get_id() != "help";
    for arg in command.get_arguments().filter(is_own) {
        define(&arg.to_string(), &meaning(arg), page);
    }
    if let Some(examples) = command.get_after_long_help().or(command.get_after_help()) {
        page.control("PP", []).control("nf", []);
        page.text([roman(examples.to_string())]).control("fi", []);
    }
}

fn meaning(arg: &Arg) -> String {
    let help = arg.get_long_help().or(arg.get_help());
    let mut parts = Vec::from_iter(help.map(ToString::to_string));
    if arg.get_action().takes_values() {
        let values = arg.get_possible_values();
        let names: Vec<_> = values.iter().map(|value| value.get_name()).collect();
        if !names.is_empty() {
            parts.push(format!("[one of: {}]", names.join(", ")));
        }
        let defaults = arg.get_default_values().iter();
        parts.extend(defaults.map(|value| format!("[default: {}]", value.display())));
    }
    parts.join(" ")
}

fn define(term: &str, meaning: &str, page: &mut Roff) {
    page.control("TP", []).text([bold(term)]).text([roman(meaning)]);
}
