//! This machine as a package may change it, with every change kept from the real one.

use std::{
    io::{BufRead, BufReader},
    process::{ChildStdin, Command},
};

use brokerguard_lab::*;

/// With a `/run` of its own, no maintainer script finds the machine's systemd. As the first process
/// of its namespace, it takes all others with it when its input closes.
const HOLD: &str = r#"
mount -t tmpfs tmpfs /run
for folder in /etc /usr /var; do
    mkdir -p /run/upper$folder /run/work$folder
    mount -t overlay -o lowerdir=$folder,upperdir=/run/upper$folder,workdir=/run/work$folder overlay $folder
done
read -r pid _ </proc/self/stat
echo "$pid"
read -r _
"#;

pub(super) struct Machine {
    pid: u32,
    _input: ChildStdin,
    _holder: Process,
    _folder: Scratch,
}

impl Machine {
    pub(super) fn new() -> Self {
        let (folder, mut command) = (Scratch::new("machine"), as_root("unshare"));
        command.args(["--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", HOLD]);
        let (holder, input, output) = Process::spawn_piped(command, &folder.join("log"));
        let pid = BufReader::new(output).lines().find_map(|line| line.ok()?.parse().ok());
        let Some(pid) = pid else {
            holder.wait();
            panic!(
                "installing a package in private needs root or `sudo -n`, namespaces and overlayfs:\n{}",
                holder.log()
            )
        };
        Self { pid, _input: input, _holder: holder, _folder: folder }
    }

    /// As root, in `/`, with none of this process's variables.
    pub(super) fn shell(&self, script: &str) -> Command {
        let mut command = as_root("nsenter");
        command.args(["--target", &self.pid.to_string(), "--mount", "--pid"]);
        command.args(["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]);
        command.args(["sh", "-ec", script]);
        command
    }

    /// It must succeed.
    #[track_caller]
    pub(super) fn run(&self, script: &str) -> String {
        run(&mut self.shell(script)).trim_end().into()
    }
}

fn as_root(program: &str) -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.args(["-n", program]);
    sudo
}
