//! What becomes of the files in `plugin_dir`.

use brokerguard::{
    collect::catalog::Catalog,
    daemon,
    model::{Mode, PolicyState},
    policy::{PolicySet, limits},
};

use super::*;

struct Folder {
    scratch: Scratch,
    path: PathBuf,
    loader: Loader,
    config: String,
    harness: Harness,
}

impl Folder {
    fn new() -> Self {
        let scratch = Scratch::new("plugins");
        let path = scratch.join("plugins");
        fs::create_dir(&path).unwrap();
        Self { scratch, path, loader: loader(), config: String::new(), harness: Harness::default() }
    }

    fn put(&mut self, file: &str, name: &str, version: &str) -> &mut Self {
        write(&self.path.join(file), &probe(name, version));
        self
    }

    fn configure(&mut self, config: impl Into<String>) -> &mut Self {
        self.config = config.into();
        self
    }

    fn scan(&mut self) -> PolicySet {
        let set = self.loader.scan_to_end(&self.path, &policies(&self.config));
        self.harness.runner.adopt(set.clone());
        set
    }

    /// Scans, and returns each probe's name with its summary, and the reasons for what did not load.
    fn running(&mut self) -> (String, Vec<LoadError>) {
        let errors = self.scan().load_errors().to_vec();
        let verdicts = self.harness.round();
        let summaries = verdicts
            .iter()
            .filter_map(|each| Some(format!("{} {}", each.policy, each.findings.first()?.summary)));
        (summaries.collect::<Vec<_>>().join(", "), errors)
    }

    #[track_caller]
    fn assert_running(&mut self, expected: &str) {
        assert_eq!(self.running(), (expected.to_owned(), vec![]));
    }

    /// Asserts what runs, and returns the last error.
    #[track_caller]
    fn error_while_running(&mut self, expected: &str) -> Result<(), LoadError> {
        let (running, mut errors) = self.running();
        assert_eq!(running, expected, "{errors:?}");
        errors.pop().map_or(Ok(()), Err)
    }
}

#[test]
fn a_file_takes_effect_with_each_change() {
    let mut folder = Folder::new();
    fs::remove_dir(&folder.path).unwrap();
    folder.assert_running("");
    fs::create_dir(&folder.path).unwrap();
    folder.put(".unfinished.wasm", "second", "1").put("notes.txt", "second", "1");
    folder.put("a.wasm", "probe", "1").assert_running("probe 1");
    assert_eq!(folder.harness.status().mode, Mode::Shadow);

    fs::write(folder.path.join("a.wasm"), probe("probe", "2")).unwrap();
    folder.assert_running("probe 2");
    fs::remove_file(folder.path.join("a.wasm")).unwrap();
    folder.assert_running("");
}

#[test]
fn a_scan_is_silent_until_a_file_the_config_or_the_catalog_changes() {
    let mut folder = Folder::new();
    folder.put("a.wasm", "probe", "1").scan();
    let Folder { loader, path, .. } = &mut folder;
    assert!(loader.scan(path, &policies("")).is_none());
    assert!(loader.scan(path, &policies("probe.hold = '1s'")).is_some());
    loader.set_known_series([]);
    assert!(loader.scan(path, &policies("probe.hold = '1s'")).is_some());
    assert!(loader.scan(path, &policies("probe.hold = '1s'")).is_none());
}

#[test]
fn a_half_written_file_leaves_the_old_one_running_until_it_is_whole() {
    let mut folder = Folder::new();
    folder.put("a.wasm", "probe", "1").scan();
    let next = probe("probe", "2");
    for length in [0, 3, 8, next.len() / 2, next.len() - 1] {
        fs::write(folder.path.join("a.wasm"), &next[..length]).unwrap();
        assert_refused!(
            folder.error_while_running("probe 1"),
            LoadError::Empty
                | LoadError::NotWebAssembly
                | LoadError::NotAPolicy(_)
                | LoadError::Damaged(_)
        );
        let status = folder.harness.status();
        assert!(status.state == PolicyState::Active && status.error.is_some(), "{status:?}");
    }
    fs::write(folder.path.join("a.wasm"), next).unwrap();
    folder.assert_running("probe 2");
}

#[test]
fn a_broken_new_file_shows_as_failed_under_its_own_name() {
    let mut folder = Folder::new();
    write(&folder.path.join("broken.wasm"), b"nonsense");
    assert_refused!(
        folder.put("z.wasm", "probe", "1").error_while_running("probe 1"),
        LoadError::NotWebAssembly
    );
    let status = folder.harness.runner.statuses().pop().unwrap();
    assert_eq!((&*status.name, status.state), ("broken.wasm", PolicyState::Failed));
}

#[test]
fn a_policy_whose_file_is_damaged_at_the_start_counts_as_failed() {
    let mut folder = Folder::new();
    folder.configure("probe.mode = 'observe'\nsecond.mode = 'shadow'");
    write(&folder.path.join("team.wasm"), &probe("probe", "1")[..1_000]);
    assert_refused!(folder.error_while_running(""), LoadError::Damaged(_));
    let statuses = folder.harness.runner.statuses();
    let outline = Vec::from_iter(statuses.iter().map(|it| (&*it.name, it.state, it.mode)));
    let failed = PolicyState::Failed;
    assert_eq!(outline, [("team.wasm", failed, Mode::Shadow), ("probe", failed, Mode::Observe)]);

    fs::remove_file(folder.path.join("team.wasm")).unwrap();
    folder.assert_running("");
    assert_eq!(folder.harness.runner.statuses(), []);
}

#[test]
fn state_carries_over_to_each_new_file() {
    let mut folder = Folder::new();
    folder.configure(format!("[probe]\n{}", behaving("count", 0, "")));
    folder.put("a.wasm", "probe", "1").assert_running("probe 1");
    folder.put("a.wasm", "probe", "2").assert_running("probe 2");
    fs::rename(folder.path.join("a.wasm"), folder.path.join("b.wasm")).unwrap();
    folder.assert_running("probe 3");
    assert!(folder.harness.status().source.ends_with("b.wasm"));
}

#[test]
fn a_name_stays_with_the_file_that_has_it() {
    let mut folder = Folder::new();
    folder.put("m.wasm", "probe", "1").put("b.wasm", "second", "1").scan();
    folder.put("a.wasm", "probe", "2");
    assert_refused!(folder.error_while_running("probe 1, second 1"), LoadError::DuplicateName { other: Source::File(path), .. } if path.ends_with("m.wasm"));
    fs::remove_file(folder.path.join("a.wasm")).unwrap();
    folder.put("b.wasm", "probe", "2");
    assert_refused!(folder.error_while_running("probe 1, second 1"), LoadError::DuplicateName { other: Source::File(path), .. } if path.ends_with("m.wasm"));
    fs::remove_file(folder.path.join("m.wasm")).unwrap();
    folder.assert_running("probe 2");
}

#[test]
fn a_series_stays_with_the_plugin_that_emits_it() {
    let mut folder = Folder::new();
    let emitting = |series| behaving("declare-output", 0, series);
    folder.configure(format!("[second]\n{}[probe]\n{}", emitting("acme.x"), emitting("acme_x")));
    folder.put("z.wasm", "second", "1").scan();
    assert_refused!(folder.put("a.wasm", "probe", "1").error_while_running("second 1"), LoadError::DuplicateSeries { other, .. } if &**other == "second");
}

#[test]
fn a_file_replaces_a_built_in_policy_only_with_permission() {
    let mut folder = Folder::new();
    let known = daemon::known_series(&Catalog::built_in()).into_iter().chain([INPUT.into()]);
    folder.loader = Loader::new(None, known);
    let source = |folder: &mut Folder| {
        folder.scan();
        let statuses = folder.harness.runner.statuses();
        let status = statuses.into_iter().find(|each| &*each.name == "replica-health").unwrap();
        assert_eq!((status.state, status.mode), (PolicyState::Active, Mode::Observe));
        status.source
    };
    folder.put("a.wasm", "replica-health", "1");
    assert_refused!(folder.error_while_running(""), LoadError::BuiltInName(_));
    assert_eq!(source(&mut folder), "built-in");
    assert!(source(folder.configure("replica-health.replace = true")).ends_with("a.wasm"));
    assert_eq!(source(folder.configure("")), "built-in");
    fs::remove_file(folder.path.join("a.wasm")).unwrap();
    assert_eq!(source(folder.configure("replica-health.replace = true")), "built-in");
}

#[test]
fn only_the_pinned_file_runs() {
    let pin =
        |version| format!("probe.sha256 = {:?}", &files::digest(&probe("probe", version))[7..]);
    let mut folder = Folder::new();
    folder.configure(pin("1")).put("a.wasm", "probe", "1").assert_running("probe 1");
    assert_refused!(
        folder.put("a.wasm", "probe", "2").error_while_running("probe 1"),
        LoadError::WrongDigest { .. }
    );
    folder.configure(pin("2")).assert_running("probe 2");
    assert_refused!(
        folder.configure(pin("1")).error_while_running(""),
        LoadError::WrongDigest { .. }
    );
}

#[test]
fn what_any_user_may_write_to_is_refused() {
    let mut folder = Folder::new();
    let (parent, file) = (folder.scratch.to_path_buf(), folder.path.join("a.wasm"));
    folder.put("a.wasm", "probe", "1");
    for (path, mode) in [
        (&file, 0o646),
        (&folder.path.clone(), 0o757),
        (&folder.path.clone(), 0o1777),
        (&parent, 0o777),
    ] {
        chmod(path, mode);
        assert_refused!(folder.error_while_running(""), LoadError::WorldWritable(writable) if writable == path);
        chmod(path, 0o775);
    }
    chmod(&parent, 0o1777);
    folder.assert_running("probe 1");

    let elsewhere = parent.join("b.wasm");
    write(&elsewhere, &probe("probe", "2"));
    fs::remove_file(&file).and_then(|()| std::os::unix::fs::symlink(&elsewhere, &file)).unwrap();
    assert_refused!(folder.error_while_running("probe 1"), LoadError::WorldWritable(_));
    chmod(&parent, 0o755);
    folder.assert_running("probe 2");
}

#[test]
fn bad_settings_keep_the_old_ones_but_not_the_old_mode() {
    let mut folder = Folder::new();
    folder.configure(format!("[probe]\nmode = 'enforce'\n{}", behaving("say", 1, "old")));
    folder.put("a.wasm", "probe", "1").assert_running("probe old");

    folder.configure(format!(
        "[probe]\nmode = 'observe'\n{}",
        behaving("refuse", 0, "limit: too low")
    ));
    assert_refused!(folder.error_while_running("probe old"), LoadError::Config(it) if it.message == "too low");
    assert_eq!(folder.scan().invalid()[0].key, "policy.probe.settings.limit");
    assert_eq!(folder.harness.status().mode, Mode::Observe);
}

#[test]
fn a_policy_that_is_off_is_listed_but_neither_runs_nor_has_anything_read() {
    let mut folder = Folder::new();
    folder.configure("probe.mode = 'off'").put("a.wasm", "probe", "1").assert_running("");
    assert_eq!(folder.harness.status().state, PolicyState::Off);
    assert!(folder.harness.runner.plan().0.is_empty());
}

#[test]
fn a_section_for_no_policy_is_pointed_out() {
    let mut folder = Folder::new();
    let set =
        folder.configure("prob.hold = '1s'\nagent.hold = '1s'").put("a.wasm", "probe", "1").scan();
    let messages: Vec<_> = set.unknown_sections().iter().map(ToString::to_string).collect();
    assert_eq!(messages, ["policy.prob: there is no such policy; did you mean \"probe\"?"]);
}

#[test]
fn a_folder_with_too_many_files_changes_nothing() {
    let mut folder = Folder::new();
    for each in 1..limits::FILES {
        write(&folder.path.join(format!("{each}.wasm")), b"");
    }
    assert_refused!(
        folder.put("a.wasm", "probe", "1").error_while_running("probe 1"),
        LoadError::Empty
    );
    assert_refused!(
        folder.put("b.wasm", "second", "1").error_while_running("probe 1"),
        LoadError::TooManyFiles
    );
}

#[test]
fn five_hundred_reloads_leave_one_plugin_in_memory() {
    let mut folder = Folder::new();
    let cache = folder.scratch.join("compiled");
    folder.loader = loader_with_cache(Some(cache.clone()));
    for version in ["1", "2"].repeat(250) {
        folder.put("a.wasm", "probe", version).assert_running(&format!("probe {version}"));
    }
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mapped = maps.lines().filter(|line| line.contains(cache.to_str().unwrap()));
    assert_eq!(mapped.filter(|line| line.contains(" r-xp ")).count(), 1, "{maps}");
}
