//! A real terminal with a shell in it, in which `brokerguard` is one agent's command.

use std::{fs, os::unix::fs::symlink, process::Command};

use crate::{AGENT_NAME, Agent, Process, Scratch, agent_command, run, wait_for, wait_until};

const PROMPT: &str = "$";

pub struct Terminal {
    _server: Process,
    folder: Scratch,
}

impl Terminal {
    /// It has 80 columns and 24 rows.
    pub fn open(agent: &Agent) -> Self {
        let folder = Scratch::new("terminal");
        symlink(agent_command().get_program(), folder.join(AGENT_NAME)).expect("a link");
        let (here, config) = (folder.display(), agent.folder().join("brokerguard.toml"));
        let profile = format!(
            "PS1='{PROMPT} '; PATH={here}:$PATH; cd {here}; unset NO_COLOR HISTFILE\n\
             alias brokerguard='brokerguard --config {}'",
            config.display()
        );
        let profile = folder.write("profile", profile);
        let mut command = tmux(&folder);
        command.arg("-f").arg(folder.write("tmux.conf", "set -g status off")).arg("-D");
        let server = Process::spawn(command, &folder.join("tmux.log"));

        let terminal = Self { _server: server, folder };
        wait_for("tmux", || terminal.folder.join("socket").exists());
        let shell = format!("exec bash --rcfile {}", profile.display());
        terminal.ask(&["-N", "new-session", "-d", "-x", "80", "-y", "24", &shell]);
        terminal.wait_for_prompt();
        terminal
    }

    /// Types a command on a clear screen.
    pub fn enter(&self, command: &str) {
        self.press("C-l");
        wait_until("a clear screen", || self.text(), |text| text.trim() == PROMPT);
        self.ask(&["send-keys", "-l", command]);
        self.press("Enter");
        wait_until("the command to be typed", || self.text(), |text| text.trim() != PROMPT);
    }

    /// In tmux's spelling, such as `q`, `End` or `C-c`.
    pub fn press(&self, key: &str) {
        self.ask(&["send-keys", key]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.ask(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    pub fn text(&self) -> String {
        self.ask(&["capture-pane", "-p"])
    }

    /// Whether anything on the screen has a colour or another attribute.
    pub fn is_styled(&self) -> bool {
        self.ask(&["capture-pane", "-p", "-e"]).contains('\x1b')
    }

    /// One of tmux's formats, such as `#{alternate_on}`.
    pub fn state(&self, format: &str) -> String {
        self.ask(&["display-message", "-p", format]).trim_end().into()
    }

    /// The process that the shell is waiting for.
    pub fn foreground(&self) -> i32 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.state("#{pane_pid}")));
        let group = stat.expect("the shell").split(' ').nth(7).and_then(|id| id.parse().ok());
        group.expect("the terminal's foreground group")
    }

    /// Returns the screen once it has all of these.
    #[track_caller]
    pub fn wait_for_text(&self, parts: &[&str]) -> String {
        let has_all = |text: &String| parts.iter().all(|part| text.contains(part));
        wait_until(&format!("{parts:?} on the screen"), || self.text(), has_all)
    }

    #[track_caller]
    pub fn wait_for_prompt(&self) -> String {
        wait_until(
            "the prompt",
            || self.text(),
            |text| text.trim_end().lines().last() == Some(PROMPT),
        )
    }

    fn ask(&self, arguments: &[&str]) -> String {
        run(tmux(&self.folder).args(arguments))
    }
}

fn tmux(folder: &Scratch) -> Command {
    let mut command = Command::new("tmux");
    command.env_remove("TMUX").env("LC_ALL", "C.UTF-8").arg("-S").arg(folder.join("socket"));
    command
}
