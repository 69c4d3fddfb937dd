//! The compiler's child process, and its cache.

use std::{
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::CommandExt,
    },
    process::Command,
};

use brokerguard::policy::Compiler;
use brokerguard_lab::{
    AGENT_NAME, Agent, JmxPort, JmxSetup, Scratch, agent_command, run, wait_for,
};

use super::*;

fn child() -> Compiler {
    Compiler { program: Some(agent_command().get_program().into()), ..Compiler::default() }
}

fn compile(compiler: Compiler, cache: Option<&Path>) -> Result<Plugin, LoadError> {
    load_with(&loader_with_compiler(compiler, cache), &probe("probe", "1"), "")
}

fn loader_with_compiler(compiler: Compiler, cache: Option<&Path>) -> Loader {
    let mut loader = loader_with_cache(cache.map(Path::to_owned));
    loader.compiler = compiler;
    loader
}

/// With this, only what is in the cache loads.
fn missing() -> Compiler {
    Compiler { program: Some("/nonexistent".into()), ..Compiler::default() }
}

fn cached(folder: &Path) -> Vec<PathBuf> {
    files::list(folder, "cwasm").unwrap()
}

#[test]
fn a_child_compiles_a_plugin() {
    let verdict = Harness::of(compile(child(), None).unwrap()).outcome().unwrap();
    assert_eq!(verdict.findings[0].summary, "1");
}

#[test]
fn a_child_refuses_a_damaged_plugin() {
    let loader = loader_with_compiler(child(), None);
    assert_refused!(load_with(&loader, &KEPT_PROBE[..5_000], ""), LoadError::Damaged(_));
}

#[test]
fn a_child_is_held_to_its_time() {
    let hurried = Compiler { max_time: Duration::from_millis(1), ..child() };
    assert_refused!(compile(hurried, None), LoadError::CompileTimedOut(_));
}

#[test]
fn a_child_is_held_to_its_memory() {
    compile(Compiler { max_memory: 64 << 20, ..child() }, None).unwrap();
    let starved = Compiler { max_memory: 2 << 20, ..child() };
    assert_refused!(compile(starved, None), LoadError::CompileOutOfMemory(_));
}

#[test]
fn a_file_that_hangs_the_compiler_delays_no_other_file() {
    let (tools, plugins) = (Scratch::new("tools"), Scratch::new("plugins"));
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/slow-compiler");
    symlink(fixture, tools.join("compiler")).unwrap();
    symlink(agent_command().get_program(), tools.join("brokerguard")).unwrap();
    let compiler = Compiler { program: Some(tools.join("compiler")), ..Compiler::default() };
    let mut loader = loader_with_compiler(compiler, None);
    let mut scan_until = |count| {
        wait_for("the plugins that compile", || {
            loader.scan(&plugins, &policies("")).filter(|set| set.plugins().count() == count)
        })
    };

    write(&plugins.join("a.wasm"), &probe("slow", "1"));
    write(&plugins.join("b.wasm"), &HandmadePolicy::default().wasm());
    assert!(scan_until(1).is_still_compiling());
    let hanging: u32 = wait_for("the compiler to hang", || {
        fs::read_to_string(tools.join("hanging")).ok()?.trim().parse().ok()
    });

    write(&plugins.join("a.wasm"), &probe("probe", "1"));
    assert!(!scan_until(2).is_still_compiling());
    wait_for("the hung compiler to be ended", || !Path::new(&format!("/proc/{hanging}")).exists());
}

#[test]
fn the_cache_is_used_only_while_it_can_be_trusted() {
    let scratch = Scratch::new("cache");
    let cache = scratch.join("compiled");
    compile(child(), Some(&cache)).unwrap();
    let [file] = &cached(&cache)[..] else { panic!("one file is expected") };
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&cache), mode(file)), (0o700, 0o600));
    compile(missing(), Some(&cache)).unwrap();

    chmod(&cache, 0o770);
    assert_refused!(compile(missing(), Some(&cache)), LoadError::CompilerUnavailable(_));
    chmod(&cache, 0o700);

    let mut bytes = fs::read(file).unwrap();
    bytes[20_000] ^= 1;
    files::replace(file, &bytes, 0o600).unwrap();
    assert_refused!(compile(missing(), Some(&cache)), LoadError::CompilerUnavailable(_));
    compile(child(), Some(&cache)).unwrap();
    compile(missing(), Some(&cache)).unwrap();
}

#[test]
fn a_plugin_loads_where_no_cache_can_be_made() {
    let scratch = Scratch::new("cache");
    write(&scratch.join("file"), b"");
    Harness::of(compile(child(), Some(&scratch.join("file/compiled"))).unwrap()).outcome().unwrap();
}

#[test]
fn the_cache_drops_what_was_used_longest_ago() {
    let cache = Scratch::new("cache");
    chmod(&cache, 0o700);
    let old = |age: u64, bytes: u64| {
        let path = cache.join(format!("{age}.cwasm"));
        let file = fs::File::create(&path).unwrap();
        file.set_len(bytes).unwrap();
        file.set_modified(std::time::SystemTime::now() - Duration::from_secs(age)).unwrap();
        path
    };
    let loader = loader_with_cache(Some(cache.to_path_buf()));
    let paths: Vec<_> = (1..=100).map(|age| old(age, 0)).collect();
    load_with(&loader, &HandmadePolicy::default().wasm(), "").unwrap();
    assert!(cached(&cache).len() == 100 && paths[98].exists() && !paths[99].exists());

    old(50, 256 << 20);
    load_with(&loader, &HandmadePolicy { tables: &[1], ..HandmadePolicy::default() }.wasm(), "")
        .unwrap();
    assert!(paths[48].exists() && !paths[49].exists());
}

#[test]
fn a_running_agent_still_compiles_after_an_upgrade_has_replaced_its_file() {
    let program = PathBuf::from(agent_command().get_program());
    let folder = tempfile::tempdir_in(program.parent().unwrap()).unwrap();
    let installed = folder.path().join("brokerguard");
    fs::hard_link(&program, &installed).unwrap();
    let agent = Agent::stopped(&JmxPort::new(JmxSetup::default()).toml());
    let mut command = Command::new(&installed);
    command.arg0(AGENT_NAME).args(agent.command(&["run"]).get_args()).env_clear();
    agent.start_as(command);

    files::replace(&installed, b"a newer version", 0o755).unwrap();
    agent.install_plugin("tiny.wasm", &HandmadePolicy::default().wasm());
    agent.wait_for_status("the plugin", |status| {
        status.policies.iter().any(|each| &*each.name == "tiny" && each.error.is_none())
    });
}

#[test]
fn precompiled_policies_are_used_unless_another_user_could_change_them() {
    let prefix = Scratch::new("precompiled");
    let program = prefix.join("bin").join(AGENT_NAME);
    fs::create_dir(prefix.join("bin")).unwrap();
    fs::copy(agent_command().get_program(), &program).unwrap();
    let outdated = prefix.join("lib/brokerguard/compiled/outdated.cwasm");
    fs::create_dir_all(outdated.parent().unwrap()).unwrap();
    fs::write(&outdated, "").unwrap();
    let compiles = || {
        let cache = Scratch::new("cache");
        let arguments = ["plugin", "inspect", "clients"];
        run(Command::new(&program).args(arguments).env("XDG_CACHE_HOME", &*cache));
        cache.join("brokerguard/compiled").exists()
    };

    run(Command::new(&program).arg("precompile"));
    assert!(!outdated.exists());
    assert!(!compiles());

    fs::set_permissions(prefix.join("lib"), fs::Permissions::from_mode(0o775)).unwrap();
    assert!(compiles());
}
