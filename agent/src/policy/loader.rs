//! Builds a [`PolicySet`] from the built-in policies, the files in `plugin_dir` and the config.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{
    CompiledPolicy, Compiler, KnownSeries, LoadError, PolicySet, Result, SHADOW_FOLDER, Source,
    built_in::{BUILT_IN, RULES_POLICY, built_in_names},
    cache::Cache,
    compiler::IsWanted,
    folder, limits, listed_files, precompiled,
    sandbox::LinkedComponent,
    signature,
};
use crate::{
    config::Policies,
    files::{self, FileVersion},
    model::SigningKey,
};

/// A scan waits this long for files to compile, and then returns those that are ready.
const SCAN_WAIT: Duration = Duration::from_millis(750);
/// Some tools remove or empty a file before they write the new one.
const REMOVAL_WAIT: Duration = Duration::from_millis(300);
/// A failure that is not the file's fault is retried after this time.
const RETRY_DELAY: Duration = Duration::from_secs(60);
const MAX_JOBS: usize = 3;
/// A file above this size takes hundreds of megabytes to compile, so only one compiles at a time.
const LARGE_FILE_BYTES: u64 = 2 << 20;

pub(super) type CompileResult = Result<CompiledPolicy>;
/// A source has no result while it compiles.
pub(super) type SourceResults = Vec<(Source, Option<CompileResult>)>;

/// Every call may block, so keep it off the round's thread.
pub struct Loader {
    cache: Arc<Cache>,
    pub compiler: Compiler,
    known_series: Vec<KnownSeries>,
    sources: BTreeMap<Source, SourceState>,
    has_built_ins: bool,
    keys: Vec<SigningKey>,
    folder_errors: Vec<(Source, LoadError)>,
    listed_files: listed_files::Versions,
    /// `policy_set` was built from these.
    last_inputs: Option<(Policies, SourceResults)>,
    policy_set: PolicySet,
}

#[derive(Default)]
struct SourceState {
    /// A built-in policy has none.
    version: Option<FileVersion>,
    job: Option<CompileJob>,
    result: Option<CompileResult>,
    retry_at: Option<Instant>,
}

/// Dropping it ends the compiler, so a fixed file does not wait for the broken one before it.
struct CompileJob {
    thread: JoinHandle<CompileResult>,
    _wanted: Arc<()>,
}

impl Loader {
    pub fn new(
        cache_dir: Option<PathBuf>,
        known_series: impl IntoIterator<Item = KnownSeries>,
    ) -> Self {
        Self {
            cache: Cache::new(cache_dir).into(),
            compiler: Compiler::default(),
            known_series: known_series.into_iter().collect(),
            sources: BTreeMap::new(),
            has_built_ins: true,
            keys: Vec::new(),
            folder_errors: Vec::new(),
            listed_files: Vec::new(),
            last_inputs: None,
            policy_set: PolicySet::default(),
        }
    }

    /// Reads the cache, and changes nothing in it.
    pub fn read_only(self) -> Self {
        Self { cache: self.cache.read_only().into(), ..self }
    }

    /// Leaves out the built-in policies.
    pub fn files_only(self) -> Self {
        Self { has_built_ins: false, ..self }
    }

    pub fn set_known_series(&mut self, known_series: impl IntoIterator<Item = KnownSeries>) {
        let known_series = Vec::from_iter(known_series);
        if self.known_series != known_series {
            self.known_series = known_series;
            self.last_inputs = None;
        }
    }

    /// Returns `None` if nothing has changed since the last scan. It waits for the built-in
    /// policies, but leaves a slow file to a later scan, so call it about every second.
    pub fn scan(&mut self, plugin_dir: &Path, policies: &Policies) -> Option<PolicySet> {
        self.find_sources(plugin_dir, policies);
        let deadline = Instant::now() + SCAN_WAIT;
        self.compile_while(|source| source.is_built_in() || Instant::now() < deadline);
        self.rebuild_if_changed(policies).cloned()
    }

    /// This is like [`Self::scan`], but it waits for every file, and always returns the set.
    pub fn scan_to_end(&mut self, plugin_dir: &Path, policies: &Policies) -> PolicySet {
        self.find_sources(plugin_dir, policies);
        self.compile_while(|_| true);
        self.rebuild_if_changed(policies);
        self.policy_set.clone()
    }

    /// Compiles one source, with no check of where the file is or who may write to it.
    pub fn compile(&self, source: Source) -> Result<CompiledPolicy> {
        compile(source, &self.cache, &self.compiler, &[], &[], &|| true)
    }

    fn find_sources(&mut self, plugin_dir: &Path, policies: &Policies) {
        for name in built_in_names().filter(|_| self.has_built_ins) {
            if name != RULES_POLICY || policies.named.contains_key(name) {
                self.sources.entry(Source::BuiltIn(name)).or_default();
            } else {
                self.sources.remove(&Source::BuiltIn(name));
            }
        }
        if self.keys != policies.keys {
            self.keys.clone_from(&policies.keys);
            self.sources.retain(|source, state| {
                source.is_built_in() || matches!(state.result, Some(Ok(_)))
            });
        }
        self.folder_errors.clear();
        self.read_folder(plugin_dir, Source::File);
        self.read_folder(&plugin_dir.join(SHADOW_FOLDER), Source::NewVersion);

        if listed_files::versions(policies) != self.listed_files {
            if self.last_inputs.take().is_some() {
                thread::sleep(REMOVAL_WAIT);
            }
            self.listed_files = listed_files::versions(policies);
        }
    }

    /// If the folder cannot be listed, its files stay as they are.
    fn read_folder(&mut self, folder: &Path, source_of: fn(PathBuf) -> Source) {
        let is_gone = |source: &Source, listing: &folder::Listing| {
            source.path().is_some_and(|path| {
                *source == source_of(path.into()) && !listing.contains_key(path)
            })
        };
        let mut listing = folder::list(folder);
        if listing.as_ref().is_ok_and(|files| self.sources.keys().any(|it| is_gone(it, files))) {
            thread::sleep(REMOVAL_WAIT);
            listing = folder::list(folder);
        }
        let listing = match listing {
            Ok(listing) => listing,
            // The error of the plugins' folder already explains that of the folder inside it.
            Err(_) if !self.folder_errors.is_empty() => return,
            Err(error) => return self.folder_errors.push((source_of(folder.into()), error)),
        };
        self.sources.retain(|source, _| !is_gone(source, &listing));
        for (path, found) in listing {
            let state = self.sources.entry(source_of(path)).or_default();
            match found {
                Ok(version) if state.version.as_ref() == Some(&version) => {}
                Ok(new) => *state = SourceState { version: Some(new), ..Default::default() },
                Err(why) => *state = SourceState { result: Some(Err(why)), ..Default::default() },
            }
        }
    }

    fn compile_while(&mut self, should_wait_for: impl Fn(&Source) -> bool) {
        loop {
            for state in self.sources.values_mut() {
                if let Some(job) = state.job.take_if(|job| job.thread.is_finished()) {
                    let panicked = LoadError::CompilerOutput("it panicked".into());
                    state.finish(job.thread.join().unwrap_or(Err(panicked)));
                }
            }
            self.start_jobs();
            let mut busy = self.sources.iter().filter(|(_, it)| it.is_due() || it.job.is_some());
            if !busy.any(|(source, _)| should_wait_for(source)) {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn start_jobs(&mut self) {
        let running = self.sources.values().filter(|state| state.job.is_some());
        let mut has_large_job = running.clone().any(SourceState::is_large);
        let mut jobs = running.count();
        for (source, state) in self.sources.iter_mut().filter(|(_, state)| state.is_due()) {
            if jobs >= MAX_JOBS || (has_large_job && state.is_large()) {
                continue;
            }
            jobs += 1;
            has_large_job |= state.is_large();
            let in_use = Vec::from_iter(self.policy_set.plugins().map(|it| it.compiled.clone()));
            let source = source.clone();
            let (cache, compiler) = (self.cache.clone(), self.compiler.clone());
            let keys = self.keys.clone();
            let wanted = Arc::new(());
            let weak = Arc::downgrade(&wanted);
            let job = move || {
                compile(source, &cache, &compiler, &keys, &in_use, &|| weak.strong_count() > 0)
            };
            match thread::Builder::new().name("policy-compile".into()).spawn(job) {
                Ok(thread) => state.job = Some(CompileJob { thread, _wanted: wanted }),
                Err(error) => state.finish(Err(LoadError::CompilerUnavailable(error.to_string()))),
            }
        }
    }

    fn rebuild_if_changed(&mut self, policies: &Policies) -> Option<&PolicySet> {
        let mut results: SourceResults =
            self.sources.iter().map(|(source, it)| (source.clone(), it.result.clone())).collect();
        results.extend(
            self.folder_errors.iter().cloned().map(|(folder, error)| (folder, Some(Err(error)))),
        );
        let inputs = Some((policies.clone(), results.clone()));
        if self.last_inputs == inputs {
            return None;
        }
        self.last_inputs = inputs;
        self.policy_set = PolicySet::build(results, &self.policy_set, policies, &self.known_series);
        Some(&self.policy_set)
    }
}

impl SourceState {
    fn is_large(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.size > LARGE_FILE_BYTES)
    }

    fn is_due(&self) -> bool {
        let should_retry = self.retry_at.is_some_and(|at| Instant::now() > at);
        self.job.is_none() && (self.result.is_none() || should_retry)
    }

    fn finish(&mut self, result: CompileResult) {
        use LoadError::{CompilerCrashed, CompilerUnavailable, Unreadable};
        let is_temporary =
            matches!(result, Err(Unreadable(_) | CompilerUnavailable(_) | CompilerCrashed(..)));
        self.retry_at = is_temporary.then_some(Instant::now() + RETRY_DELAY);
        self.result = Some(result);
    }
}

/// The digest is of exactly the bytes that are compiled, whatever happens to the file meanwhile.
fn compile(
    source: Source,
    cache: &Cache,
    compiler: &Compiler,
    keys: &[SigningKey],
    in_use: &[CompiledPolicy],
    is_wanted: IsWanted,
) -> CompileResult {
    let wasm = match &source {
        Source::BuiltIn(name) => {
            let built_in = BUILT_IN.iter().find(|(each, _)| each == name);
            built_in.map(|(_, wasm)| wasm.to_vec()).unwrap_or_default()
        }
        Source::File(path) | Source::NewVersion(path) => {
            files::read(path, limits::FILE_BYTES).map_err(folder::unreadable)?
        }
    };
    let digest = files::digest(&wasm);
    // The compiler never sees a file that nobody trusted has signed.
    let signers = signature::signers(&wasm)?;
    if !source.is_built_in() {
        signature::check_trust(&signers, keys)?;
    }
    if let Some(same) = in_use.iter().find(|each| each.digest == digest) {
        return Ok(CompiledPolicy { source, ..same.clone() });
    }
    let component = match precompiled::open(&digest) {
        Some(component) => component,
        None => cache.get_or_compile(&digest, || compiler.compile(&wasm, is_wanted))?,
    };
    Ok(CompiledPolicy { source, digest, signers, component: LinkedComponent::new(&component)? })
}
