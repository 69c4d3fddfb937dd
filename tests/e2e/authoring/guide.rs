//! A new user, who does what each code block of the guide says.

use std::{
    fs,
    os::unix::fs::symlink,
    path::PathBuf,
    process::{Command, Output},
};

use brokerguard::model::Glob;
use brokerguard_lab::*;

const GUIDE: &str = include_str!("../../../docs/write-a-policy.md");
const ETC: &str = "/etc/brokerguard";
/// `brokerguard` is this test's own, `sudo` is not needed, and the next block starts where this ends.
const SHELL: &str = r#"
brokerguard() { (exec -a brokerguard "$PROGRAM" "$@" --config "$CONFIG"); }
sudo() { "$@"; }
cd "$(cat "$HERE")"
trap 'pwd >"$HERE"' EXIT
"#;

pub(super) struct Step {
    language: &'static str,
    body: &'static str,
    /// The lines that it prints, among others, with `…` for any text.
    prints: &'static str,
}

pub(super) fn steps(heading: &str) -> Vec<Step> {
    let section = GUIDE.split("\n## ").find(|section| section.starts_with(heading));
    let mut steps: Vec<Step> = Vec::new();
    for block in section.expect("a heading of the guide").split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("text", prints) => steps.last_mut().unwrap().prints = prints,
            (language, body) => steps.push(Step { language, body, prints: "" }),
        }
    }
    assert!(!steps.is_empty(), "{heading} has no code");
    steps
}

pub(super) struct GuideUser<'a> {
    agent: &'a Agent,
    home: Scratch,
}

impl<'a> GuideUser<'a> {
    pub(super) fn new(agent: &'a Agent) -> Self {
        let home = Scratch::new("author");
        home.write("here", home.to_str().unwrap());
        // The author's cache is the agent's, so that nothing is compiled twice.
        symlink(agent.folder().join("state"), home.join("brokerguard")).unwrap();
        Self { agent, home }
    }

    pub(super) fn follow(&mut self, headings: &[&str]) {
        for step in headings.iter().flat_map(|heading| steps(heading)) {
            self.take(&step);
        }
    }

    pub(super) fn take(&mut self, step: &Step) {
        let (first, rest) = step.body.split_once('\n').unwrap();
        let file = first.rsplit(' ').next().unwrap();
        let source = || fs::read_to_string(self.path(file)).unwrap();
        match step.language {
            // The agent takes a while to load a plugin, and a finding to fire.
            "sh" if first == "brokerguard status" => wait_for("the status", || self.run_step(step)),
            "sh" => self.run_step(step).unwrap_or_else(|fault| panic!("{fault}")),
            "toml" => self.write(file, rest),
            "diff" => self.write(file, &rest.split("@@\n").fold(source(), apply)),
            _ => assert!(source().contains(rest), "{file} is not as the guide shows it"),
        }
    }

    fn run_step(&self, step: &Step) -> Result<(), String> {
        let output = self.run(&self.localised(step.body).replace("--for 1m", "--for 3s"));
        let [printed, errors] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let is_printed = |line: &str| {
            let pattern = Glob::from(line.replace('…', "*"));
            printed.lines().any(|line| pattern.matches(line.trim_start()) || pattern.matches(line))
        };
        if output.status.success() && step.prints.lines().all(is_printed) {
            return Ok(());
        }
        Err(format!("{}gave\n{errors}{printed}and not\n{}", step.body, step.prints))
    }

    pub(super) fn run(&self, commands: &str) -> Output {
        Command::new("bash")
            .args(["-ec", &format!("{SHELL}{commands}")])
            .env("PROGRAM", agent_command().get_program())
            .env("CONFIG", self.agent.folder().join("brokerguard.toml"))
            .env("HERE", self.home.join("here"))
            .env("XDG_CACHE_HOME", &*self.home)
            .env_remove("CARGO_TARGET_DIR")
            .output()
            .expect("bash")
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        let here = fs::read_to_string(self.home.join("here")).unwrap();
        PathBuf::from(here.trim_end()).join(self.localised(file))
    }

    pub(super) fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), text).unwrap();
    }

    fn localised(&self, text: &str) -> String {
        text.replace(ETC, self.agent.folder().to_str().unwrap())
    }
}

fn apply(source: String, hunk: &str) -> String {
    let without = |sign| -> String {
        hunk.split_inclusive('\n')
            .filter(|line| !line.starts_with(sign))
            .map(|it| &it[1..])
            .collect()
    };
    assert!(source.contains(&without('+')), "the guide changes what is not there:\n{hunk}");
    source.replacen(&without('+'), &without('-'), 1)
}
