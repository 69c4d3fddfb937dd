//! Hooks, which are real processes.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use super::{config, verdict, wish};
use crate::{
    model::{Mode, Node, Wish},
    remedy::{
        Change, Journal, Live, Order, Report, Steward, Terms, Trouble, Wishes, hook, journal::Owner,
    },
    series::{Labels, Store},
};

struct Hooked {
    steward: Steward<Live>,
    config: crate::config::Config,
}

impl Hooked {
    /// Each run appends its input to the file `runs`. The undo fails while `broken` exists.
    fn start(folder: &Path) -> Self {
        let folder_text = folder.display();
        let config = config(&format!(
            "policy.p = {{ mode = 'enforce', allow = ['run-hook'] }}
            [remedy.hook.note]
            command = ['/bin/sh', '-c', 'cat >> \"$0/runs\"', '{folder_text}']
            undo = ['/bin/sh', '-c', '! test -e \"$0/broken\" && cat >> \"$0/runs\"', '{folder_text}']"
        ));
        let (cluster, journal) =
            (Live::new(|| SystemTime::now().into()), Journal::open(folder, true).unwrap());
        Self { steward: Steward::new(cluster, Terms::of(&config), journal), config }
    }

    async fn pass(&mut self, wishes: &[Wish]) -> Report {
        let verdicts = [verdict(Mode::Enforce, wishes.into())];
        let (policies, now) = (self.config.policies(), SystemTime::now().into());
        let agenda = Wishes::default().advance(
            &verdicts,
            &policies,
            &Node::default(),
            &Store::default(),
            now,
        );
        self.steward.pass(Some(agenda)).await
    }

    async fn wish(&mut self, wishes: &[Wish]) -> Report {
        let mut report = self.pass(wishes).await;
        while self.steward.is_busy() {
            tokio::time::sleep(Duration::from_millis(5)).await;
            report = self.steward.pass(None).await;
        }
        report
    }
}

fn note() -> Wish {
    let data = Labels::new([("disk", "$(touch /tmp/x); \"\n")]);
    Wish { data, ..wish("run-hook", &[("hook", "note")], 0) }
}

fn runs(folder: &Path) -> Vec<serde_json::Value> {
    let text = fs::read_to_string(folder.join("runs")).unwrap_or_default();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn a_hook_gets_its_values_as_data_runs_once_and_is_undone_after_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let kinds =
        || Vec::from_iter(runs(folder.path()).iter().map(|run| run["run"].to_string())).join(" ");
    Hooked::start(folder.path()).wish(&[note()]).await;
    assert_eq!(runs(folder.path())[0]["data"]["disk"], "$(touch /tmp/x); \"\n");

    let mut hooked = Hooked::start(folder.path());
    hooked.wish(&[note()]).await;
    assert_eq!(kinds(), r#""apply""#);
    assert!(hooked.steward.stop().await);
    drop(hooked);
    Hooked::start(folder.path()).wish(&[note()]).await;
    let mut hooked = Hooked::start(folder.path());
    hooked.wish(&[]).await;
    assert_eq!(kinds(), r#""apply" "undo" "apply" "undo""#);
    let refused = hooked.wish(&[note()]).await.actions.remove(0);
    assert!(refused.obstacle.unwrap().contains("cooldown"));
}

#[test]
fn a_hook_that_a_restart_cut_short_is_undone_and_run_anew() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime().block_on(Hooked::start(folder.path()).pass(&[note()]));
    runtime().block_on(Hooked::start(folder.path()).wish(&[note()]));
    assert_eq!(
        Vec::from_iter(runs(folder.path()).iter().map(|it| it["run"].clone())),
        ["undo", "apply"]
    );
}

#[tokio::test]
async fn a_hook_never_runs_with_more_rights_than_the_journals_owner() {
    let command = ["/bin/sh", "-c", "id -u >&2; id -G >&2; exit 1"].map(String::from).into();
    let owner = Some(Owner { user: 65_533, group: 65_532 });
    let said = hook::run(command, String::new(), Duration::from_secs(60), owner).await.unwrap_err();
    let expected =
        if rustix::process::geteuid().is_root() { ": 65533\n65532" } else { "(os error 1)" };
    assert!(said.ends_with(expected), "{said}");
}

#[tokio::test]
async fn an_undo_that_fails_pages_until_it_is_given_up() {
    let folder = tempfile::tempdir().unwrap();
    let mut hooked = Hooked::start(folder.path());
    let id = hooked.wish(&[note()]).await.actions.remove(0).id;
    fs::write(folder.path().join("broken"), "").unwrap();
    assert_eq!(hooked.wish(&[]).await.troubles[0].rule, Trouble::UNDO_FAILED);
    let change = Change::Release { id: Some(id), forget: true };
    assert!(
        hooked.steward.obey(Order::Change { change, by: "ops".into() }).await.errors.is_empty()
    );
    assert_eq!(hooked.wish(&[]).await.troubles, []);
}

#[tokio::test]
async fn a_hook_has_a_bare_environment_and_is_killed_with_its_children_at_the_timeout() {
    let shell = |script: &str, millis| {
        let command = ["/bin/sh", "-c", script].map(String::from).into();
        hook::run(command, "x".repeat(1 << 20), Duration::from_millis(millis), None)
    };
    let failed = shell("head -c 99999 /dev/zero >&2; echo \"home=$HOME\" >&2; exit 3", 60_000)
        .await
        .unwrap_err();
    assert!(
        failed.contains("exit status: 3") && failed.ends_with("home=") && failed.len() < 600,
        "{failed}"
    );

    let killed = shell("sleep 600 & echo $! >&2; wait", 2_000).await.unwrap_err();
    let (what, child) = killed.split_once(": ").unwrap();
    assert_eq!(what, "/bin/sh was killed after 2s");
    let is_alive = || {
        fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
    };
    let gone = async {
        while is_alive() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), gone).await.unwrap();

    let missing =
        hook::run(vec!["/no/such".into()], String::new(), Duration::from_secs(1), None).await;
    assert!(missing.unwrap_err().starts_with("/no/such cannot be run"));
}
