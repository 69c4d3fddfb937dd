//! Whatever happens to the journal's folder, a hook is undone or the agent pages.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use super::hooks::{HookAgent, note, runs};
use crate::model::AgentRule;
use crate::{
    model::Severity,
    remedy::{ActionsChange, ActionsCommand, Journal, ReconcilerReport},
};

struct Host {
    folder: tempfile::TempDir,
    state_dir: PathBuf,
}

impl Host {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { state_dir: folder.path().join("state"), folder }
    }

    fn start(&self) -> HookAgent {
        HookAgent::with_journal(self.folder.path(), Journal::open(&self.state_dir, true).unwrap())
    }

    /// As the daemon opens the journal, or else as a command does.
    fn start_with_copy(&self, is_daemon: bool) -> HookAgent {
        let journal = Journal::open(&self.state_dir, is_daemon).unwrap();
        let socket = self.folder.path().join("control.sock");
        HookAgent::with_journal(self.folder.path(), journal.with_hook_copy(&socket))
    }

    fn runs(&self) -> Vec<String> {
        runs(self.folder.path()).iter().map(|it| it["run"].as_str().unwrap().into()).collect()
    }

    /// Not even root can make a folder where a file is.
    fn block_state_dir(&self) {
        fs::write(&self.state_dir, "").unwrap();
    }
}

fn severities(report: &ReconcilerReport) -> Vec<Severity> {
    report.faults.iter().map(|fault| fault.severity).collect()
}

async fn release_all(agent: &mut HookAgent) -> Vec<String> {
    let change = ActionsChange::Release { id: None, forget: false };
    agent.reconciler.execute(ActionsCommand::Change { change, by: "ops".into() }).await.errors
}

#[tokio::test]
async fn a_journal_that_could_not_be_made_is_a_finding_until_it_is_made() {
    let host = Host::new();
    host.block_state_dir();
    let mut agent = host.start();
    assert_eq!(severities(&agent.wish(&[note()]).await), [Severity::Warning]);
    assert!(host.runs().is_empty());

    fs::remove_file(&host.state_dir).unwrap();
    assert_eq!(severities(&agent.wish(&[note()]).await), []);
    drop(agent);
    host.start().wish(&[]).await;
    assert_eq!(host.runs(), ["apply", "undo"]);
}

#[tokio::test]
async fn a_journal_that_is_deleted_under_the_agent_is_written_again() {
    let host = Host::new();
    let mut agent = host.start();
    agent.wish(&[note()]).await;
    fs::remove_dir_all(&host.state_dir).unwrap();
    host.block_state_dir();
    assert_eq!(severities(&agent.wish(&[note()]).await), [Severity::Critical]);

    fs::remove_file(&host.state_dir).unwrap();
    assert_eq!(severities(&agent.wish(&[note()]).await), []);
    drop(agent);
    host.start().wish(&[]).await;
    assert_eq!(host.runs(), ["apply", "undo"]);
}

#[tokio::test]
async fn an_unreadable_journal_pages_until_its_hooks_can_be_undone() {
    let host = Host::new();
    host.start().wish(&[note()]).await;
    let (journal, aside) = (host.state_dir.join("journal"), host.state_dir.join("aside"));
    fs::rename(&journal, &aside).unwrap();
    symlink(&journal, &journal).unwrap();

    let mut agent = host.start();
    assert_eq!(agent.wish(&[]).await.faults[0].rule, AgentRule::JournalDamaged);
    assert!(release_all(&mut agent).await[0].contains("a hook may still be in force"));

    fs::rename(&aside, &journal).unwrap();
    assert_eq!(agent.wish(&[]).await.faults, []);
    assert_eq!(host.runs(), ["apply", "undo"]);
    assert_eq!(release_all(&mut agent).await, [""; 0]);
}

#[tokio::test]
async fn a_damaged_journal_fails_a_release_of_all_until_it_is_moved_away() {
    let host = Host::new();
    host.start().wish(&[note()]).await;
    let journal = host.state_dir.join("journal");
    fs::write(&journal, "cut short").unwrap();
    let mut agent = host.start();
    assert!(release_all(&mut agent).await[0].contains("a hook may still be in force"));

    fs::rename(&journal, host.state_dir.join("aside")).unwrap();
    assert_eq!(agent.wish(&[]).await.faults, []);
    assert!(journal.exists());
}

#[tokio::test]
async fn a_hook_is_undone_though_state_dir_was_wiped_after_a_crash() {
    for by_the_daemon in [true, false] {
        let host = Host::new();
        host.start_with_copy(true).wish(&[note()]).await;
        fs::remove_dir_all(&host.state_dir).unwrap();
        if !by_the_daemon {
            assert_eq!(release_all(&mut host.start_with_copy(false)).await, [""; 0]);
            assert_eq!(host.runs(), ["apply", "undo"]);
        }
        host.start_with_copy(true).wish(&[]).await;
        assert_eq!(host.runs(), ["apply", "undo"]);
        assert!(!host.folder.path().join("control.sock.hooks").exists());
    }
}
