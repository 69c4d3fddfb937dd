//! The commands in the manual's examples and in its sentences. Kafka's are run, the agent's go
//! through its own parser, and our scripts must exist.

use std::path::Path;

use brokerguard::cli;
use brokerguard_lab::*;
use clap::error::ErrorKind;

use super::{
    all_hold,
    page::{CHECKOUT, Page, examples, spans},
};

const KAFKA_TOOLS: [(&str, &str); 5] = [
    ("kafka-acls.sh", "org.apache.kafka.tools.AclCommand"),
    ("kafka-configs.sh", "kafka.admin.ConfigCommand"),
    ("kafka-consumer-groups.sh", "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"),
    ("kafka-topics.sh", "org.apache.kafka.tools.TopicCommand"),
    ("kafka-transactions.sh", "org.apache.kafka.tools.TransactionsCommand"),
];
/// Other people's programs. They are listed so that a misspelt one of ours is not taken for one.
const NOT_CHECKED: [&str; 24] = [
    "ansible-playbook",
    "awk",
    "cargo",
    "cd",
    "dpkg",
    "git",
    "head",
    "id",
    "install",
    "journalctl",
    "kubectl",
    "mkdir",
    "mv",
    "podman",
    "python3",
    "rpm",
    "set",
    "skopeo",
    "sort",
    "ss",
    "systemctl",
    "tar",
    "uniq",
    "useradd",
];

struct Example {
    place: String,
    /// Without `sudo` and variables.
    words: Vec<String>,
    /// A sentence may name a command and leave out what it needs.
    is_whole: bool,
}

fn all() -> Vec<Example> {
    let mut found = Vec::new();
    for block in examples("sh") {
        for line in block.body.replace("\\\n", " ").lines() {
            let commands = split(line).unwrap_or_else(|| panic!("{}: {line}", block.place));
            let example = |words| Example { place: block.place.clone(), words, is_whole: true };
            found.extend(commands.into_iter().map(example));
        }
    }
    for page in Page::all() {
        let commands = page.prose().flat_map(spans).filter_map(split).flatten();
        let example = |words| Example { place: page.name.clone(), words, is_whole: false };
        found.extend(commands.filter(|words| is_command(words)).map(example));
    }
    found
}

fn split(line: &str) -> Option<Vec<Vec<String>>> {
    let is_prefix = |word: &&String| *word == "sudo" || word.contains('=');
    let words = shlex::split(line)?;
    let commands = words.split(|word| ["|", "||", "&&"].contains(&&**word));
    let bare =
        commands.map(|words| words.iter().skip_while(is_prefix).cloned().collect::<Vec<_>>());
    Some(bare.filter(|words| !words.is_empty()).collect())
}

fn is_command(words: &[String]) -> bool {
    let program = &*words[0];
    let is_checked = program == "brokerguard" || program.ends_with(".sh");
    program.starts_with("scripts/") || (is_checked && words.len() > 1)
}

fn check(words: &[&str], is_whole: bool) -> Result<(), String> {
    match words {
        ["brokerguard", ..] => parse(words, is_whole),
        ["scripts/setup", "COMMAND"] => Ok(()),
        ["scripts/setup", rest @ ..] if !rest.is_empty() => check(rest, is_whole),
        [script, ..] if script.starts_with("scripts/") => {
            Path::new(CHECKOUT).join(script).is_file().then_some(()).ok_or("no such script".into())
        }
        [program, ..] if NOT_CHECKED.contains(program) => Ok(()),
        _ => Err("no test checks this program".into()),
    }
}

fn parse(words: &[&str], is_whole: bool) -> Result<(), String> {
    let Err(error) = cli::command().try_get_matches_from(words) else { return Ok(()) };
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => Ok(()),
        ErrorKind::MissingRequiredArgument
        | ErrorKind::MissingSubcommand
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            if !is_whole =>
        {
            Ok(())
        }
        _ => Err(error.to_string()),
    }
}

fn options(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--"))
}

fn kafka_class(example: &Example) -> Option<&'static str> {
    KAFKA_TOOLS.iter().find(|(tool, _)| *tool == example.words[0]).map(|(_, class)| *class)
}

#[test]
fn every_command_of_ours_is_valid() {
    all_hold(all().iter().filter(|example| kafka_class(example).is_none()).map(|example| {
        let words: Vec<_> = example.words.iter().map(String::as_str).collect();
        (format!("{}: {}", example.place, words.join(" ")), check(&words, example.is_whole))
    }));
    for wrong in [
        "brokerguard stats",
        "brokerguard maintenance start",
        "brokerguard record --out a --for soon",
        "scripts/nothing",
        "curl example",
    ] {
        assert!(check(&wrong.split(' ').collect::<Vec<_>>(), true).is_err(), "{wrong}");
    }
}

#[test]
fn the_table_of_commands_has_each_one_and_only_options_that_exist() {
    fn has(command: &clap::Command, option: &str) -> bool {
        command.get_arguments().any(|it| it.get_long() == option.strip_prefix("--"))
            || command.get_subcommands().any(|inner| has(inner, option))
    }
    let table = Page::named("docs/commands.md").prose().next().unwrap().split("\n## ").next();
    let cells =
        table.unwrap().lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    let usages: Vec<_> = cells.flat_map(spans).collect();
    for command in cli::command().get_subcommands() {
        let name = command.get_name();
        let own: Vec<_> = usages.iter().filter(|it| it.split(' ').next() == Some(name)).collect();
        assert!(!own.is_empty(), "the table lacks {name}");
        for option in own.into_iter().flat_map(|usage| options(usage)) {
            assert!(has(command, option), "{name} has no {option}");
        }
    }
}

#[test]
fn every_kafka_command_runs() {
    let cluster = Cluster::builder(KAFKA_4_1)
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("super.users", "User:ANONYMOUS")
        .start();
    cluster.driver().create_topic("TOPIC");
    let (address, folder) = (cluster.bootstrap(), Scratch::new("tools"));
    let admin = folder.write("admin.properties", "");
    let mut ran = Vec::new();
    for example in all() {
        let Some(class) = kafka_class(&example) else { continue };
        // An earlier example may have deleted the group.
        cluster.driver().commit("GROUP", "TOPIC", 0, 0);
        let mut words: Vec<_> = example.words[1..].iter().map(String::as_str).collect();
        if let Some(at) = words.iter().position(|word| *word == "--bootstrap-server") {
            words.drain(at..at + 2);
        }
        let words = words.join(" ").replace("admin.properties", admin.to_str().unwrap());
        let words = words.replace("--replication-factor 3", "--replication-factor 1");
        let words = ["--bootstrap-server", &address].into_iter().chain(words.split(' '));
        let output = cluster.tool(class, &words.collect::<Vec<_>>());
        assert!(!output.contains("Error"), "{}: {output}", example.place);
        ran.push(example.words[0].clone());
    }
    for (tool, _) in KAFKA_TOOLS {
        assert!(ran.iter().any(|each| each == tool), "the manual has no example of {tool}");
    }
}
