//! Hooks, which are real processes.

use std::{fs, path::Path, time::Duration};

use super::{config, verdict, wish};
use crate::model::AgentRule;
use crate::{
    model::{Mode, Node, Wish},
    remedy::{
        ActionsChange, ActionsCommand, Journal, LiveCluster, Reconciler, ReconcilerConfig,
        ReconcilerReport, Wishes,
        hook_process::{self, HookError},
        journal::FileOwner,
    },
    series::{Labels, Store, WallTime},
};

pub(super) struct HookAgent {
    pub reconciler: Reconciler<LiveCluster>,
    config: crate::config::Config,
}

impl HookAgent {
    /// Each run appends its input to the file `runs`. The undo fails while `broken` exists.
    fn start(folder: &Path) -> Self {
        Self::with_journal(folder, Journal::open(folder, true).unwrap())
    }

    pub(super) fn with_journal(folder: &Path, journal: Journal) -> Self {
        let folder_text = folder.display();
        let config = config(&format!(
            "policy.p = {{ mode = 'enforce', allow = ['run-hook'] }}
            [remedy.hook.note]
            command = ['/bin/sh', '-c', 'cat >> \"$0/runs\"', '{folder_text}']
            undo = ['/bin/sh', '-c', '! test -e \"$0/broken\" && cat >> \"$0/runs\"', '{folder_text}']"
        ));
        let cluster = LiveCluster::new(|| WallTime::now().to_steady());
        Self {
            reconciler: Reconciler::new(cluster, ReconcilerConfig::of(&config), journal),
            config,
        }
    }

    async fn pass(&mut self, wishes: &[Wish]) -> ReconcilerReport {
        let verdicts = [verdict(Mode::Enforce, wishes.into())];
        let (policies, now) = (self.config.policies(), WallTime::now().to_steady());
        let desired = Wishes::default().advance(
            &verdicts,
            &policies,
            &Node::default(),
            &Store::default(),
            now,
            |_| false,
        );
        self.reconciler.pass(Some(desired)).await
    }

    pub(super) async fn wish(&mut self, wishes: &[Wish]) -> ReconcilerReport {
        let mut report = self.pass(wishes).await;
        while self.reconciler.is_busy() {
            tokio::time::sleep(Duration::from_millis(5)).await;
            report = self.reconciler.pass(None).await;
        }
        report
    }
}

pub(super) fn note() -> Wish {
    let data = Labels::new([("disk", "$(touch /tmp/x); \"\n")]);
    Wish { data, ..wish("run-hook", &[("hook", "note")], 0) }
}

pub(super) fn runs(folder: &Path) -> Vec<serde_json::Value> {
    let text = fs::read_to_string(folder.join("runs")).unwrap_or_default();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn a_hook_runs_once_for_each_time_that_it_comes_into_force() {
    let folder = tempfile::tempdir().unwrap();
    let kinds =
        || Vec::from_iter(runs(folder.path()).iter().map(|run| run["run"].to_string())).join(" ");
    HookAgent::start(folder.path()).wish(&[note()]).await;
    assert_eq!(runs(folder.path())[0]["data"]["disk"], "$(touch /tmp/x); \"\n");

    let mut agent = HookAgent::start(folder.path());
    agent.wish(&[note()]).await;
    assert_eq!(kinds(), r#""apply""#);
    assert!(agent.reconciler.stop().await);
    drop(agent);
    HookAgent::start(folder.path()).wish(&[note()]).await;
    let mut agent = HookAgent::start(folder.path());
    agent.wish(&[]).await;
    assert_eq!(kinds(), r#""apply" "undo" "apply" "undo""#);
    let refused = agent.wish(&[note()]).await.actions.remove(0);
    assert!(refused.obstacle.unwrap().contains("cooldown"));
}

#[test]
fn a_hook_that_a_restart_cut_short_is_undone_before_it_runs_again() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime().block_on(HookAgent::start(folder.path()).pass(&[note()]));
    runtime().block_on(HookAgent::start(folder.path()).wish(&[note()]));
    assert_eq!(
        Vec::from_iter(runs(folder.path()).iter().map(|it| it["run"].clone())),
        ["undo", "apply"]
    );
}

#[tokio::test]
async fn a_hook_never_runs_with_more_rights_than_the_journals_owner() {
    let command = ["/bin/sh", "-c", "id -u >&2; id -G >&2; exit 1"].map(String::from).into();
    let owner = Some(FileOwner { user: 65_533, group: 65_532 });
    let said = hook_process::run(command, String::new(), Duration::from_secs(60), owner)
        .await
        .unwrap_err()
        .to_string();
    let expected =
        if rustix::process::geteuid().is_root() { ": 65533\n65532" } else { "(os error 1)" };
    assert!(said.ends_with(expected), "{said}");
}

#[tokio::test]
async fn an_undo_that_fails_pages_until_it_is_given_up() {
    let folder = tempfile::tempdir().unwrap();
    let mut agent = HookAgent::start(folder.path());
    let id = agent.wish(&[note()]).await.actions.remove(0).id;
    fs::write(folder.path().join("broken"), "").unwrap();
    assert_eq!(agent.wish(&[]).await.faults[0].rule, AgentRule::UndoFailed);
    let change = ActionsChange::Release { id: Some(id), forget: true };
    assert!(
        agent
            .reconciler
            .execute(ActionsCommand::Change { change, by: "ops".into() })
            .await
            .errors
            .is_empty()
    );
    assert_eq!(agent.wish(&[]).await.faults, []);
}

async fn failure_of(script: &str, millis: u64) -> HookError {
    let command = ["/bin/sh", "-c", script].map(String::from).into();
    let limit = Duration::from_millis(millis);
    hook_process::run(command, "x".repeat(1 << 20), limit, None).await.unwrap_err()
}

#[tokio::test]
async fn a_hook_has_a_bare_environment() {
    let error = failure_of("echo \"home=$HOME\" >&2; exit 3", 60_000).await;
    assert_eq!(error.to_string(), "/bin/sh ended with exit status: 3: home=");
}

#[tokio::test]
async fn only_the_end_of_what_a_hook_prints_is_kept() {
    let error = failure_of("head -c 99999 /dev/zero >&2; echo last >&2; exit 3", 60_000).await;
    let HookError::Failed { stderr, .. } = error else { panic!("{error}") };
    assert!(stderr.ends_with("last") && stderr.len() < 600, "{stderr}");
}

#[tokio::test]
async fn a_hook_is_killed_with_its_children_at_the_timeout() {
    let error = failure_of("sleep 600 & echo $! >&2; wait", 2_000).await;
    let HookError::TimedOut { stderr, .. } = error else { panic!("{error}") };
    let child = stderr.strip_prefix(": ").unwrap();
    let is_alive = || {
        fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
    };
    let gone = async {
        while is_alive() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), gone).await.unwrap();
}

#[tokio::test]
async fn a_missing_program_is_not_started() {
    let missing =
        hook_process::run(vec!["/no/such".into()], String::new(), Duration::from_secs(1), None)
            .await;
    assert!(matches!(missing, Err(HookError::NotStarted { .. })));
}
