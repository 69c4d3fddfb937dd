//! The man page and the shell completions.

use std::{io, process::Command};

use brokerguard_lab::*;

#[test]
fn bash_completes_commands_and_their_options() {
    let folder = Scratch::new("completions");
    let script = folder.write("script", run(agent_command().args(["completions", "bash"])));
    let complete = |words: &[&str]| {
        let ask = r#"source "$0"; COMP_WORDS=(brokerguard "$@"); COMP_CWORD=$#
            _brokerguard brokerguard "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        run(Command::new("bash").args(["-c", ask]).arg(&script).args(words))
    };
    assert_eq!(complete(&["mai"]), "maintenance\n");
    assert_eq!(complete(&["maintenance", "start", "--f"]), "--for --force\n");
}

#[test]
fn the_man_page_has_nested_commands_with_options_and_examples() {
    let page = run(agent_command().arg("man")).replace("\\-", "-");
    for part in [
        ".TH brokerguard 1",
        ".SS \"brokerguard maintenance end [OPTIONS]\"",
        "--grace <TIME>",
        "[default: 2m]",
        "brokerguard maintenance start --for 30m",
    ] {
        assert!(page.contains(part), "no {part:?} in\n{page}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    for arguments in [&["man"][..], &["completions", "zsh"], &["--help"]] {
        let (_, closed) = io::pipe().unwrap();
        let output = agent_command().args(arguments).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
