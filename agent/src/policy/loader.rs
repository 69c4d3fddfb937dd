//! Watches what the built-in policies, `plugin_dir` and the config add up to.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{
    Candidate, Compiler, Lineup, LoadError, Plugin, Source,
    built_in::{BUILT_IN, built_in_names},
    cache::Cache,
    compiler::Failure,
    folder::{self, Stamp},
    lineup::Offer,
    plugin::Compiled,
    sandbox::Code,
};
use crate::{config::Policies, files};

/// How long a scan waits for files to compile before it hands over those that are ready.
const PATIENCE: Duration = Duration::from_millis(750);
/// Some tools remove a file before they write its successor.
const GAP: Duration = Duration::from_millis(300);
/// After a failure that was not the file's fault.
const RETRY: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 3;
/// A file above this size takes hundreds of megabytes to compile, so such files take turns.
const LARGE: u64 = 2 << 20;

/// Every call may block, so keep it off the round's thread.
pub struct Loader {
    cache: Arc<Cache>,
    compiler: Compiler,
    known_series: BTreeSet<Arc<str>>,
    slots: BTreeMap<Source, Slot>,
    folder_error: Option<(PathBuf, String)>,
    /// What `lineup` was made from.
    basis: Option<Basis>,
    lineup: Lineup,
}

#[derive(PartialEq)]
struct Basis {
    policies: Policies,
    /// The digest of each source that is ready, or the reason why it is not.
    sources: Vec<(Source, Option<Result<String, String>>)>,
}

#[derive(Default)]
struct Slot {
    /// Of the file that the rest is about. A built-in policy has none.
    stamp: Option<Stamp>,
    job: Option<Job>,
    outcome: Option<(Outcome, Instant)>,
}

/// Dropping it ends the compiler, so a mended file does not wait for its broken predecessor.
struct Job {
    thread: JoinHandle<Outcome>,
    _wanted: Arc<()>,
}

type Outcome = Result<(String, Code), Failure>;

impl Loader {
    /// `known_series` are the names that a plugin may read and may not emit.
    pub fn new(
        cache_dir: Option<PathBuf>,
        known_series: impl IntoIterator<Item = Arc<str>>,
    ) -> Self {
        Self {
            cache: Cache::new(cache_dir).into(),
            compiler: Compiler::default(),
            known_series: known_series.into_iter().collect(),
            slots: built_in_names().map(|name| (Source::BuiltIn(name), Slot::default())).collect(),
            folder_error: None,
            basis: None,
            lineup: Lineup::default(),
        }
    }

    pub fn with_compiler(self, compiler: Compiler) -> Self {
        Self { compiler, ..self }
    }

    /// Takes what the cache has, and changes nothing in it.
    pub fn read_only(self) -> Self {
        Self { cache: self.cache.read_only().into(), ..self }
    }

    /// Leaves out the built-in policies.
    pub fn files_only(self) -> Self {
        Self { slots: BTreeMap::new(), ..self }
    }

    pub fn set_known_series(&mut self, known_series: impl IntoIterator<Item = Arc<str>>) {
        let known_series = known_series.into_iter().collect();
        if self.known_series != known_series {
            (self.known_series, self.basis) = (known_series, None);
        }
    }

    /// `None` if nothing has changed since the last scan. It waits for the built-in policies, but
    /// a file that is slow to compile is left to a later scan, so call it about every second.
    pub fn scan(&mut self, plugin_dir: &Path, policies: &Policies) -> Option<Lineup> {
        self.look(plugin_dir);
        let patience = Instant::now() + PATIENCE;
        self.compile_while(|source| {
            matches!(source, Source::BuiltIn(_)) || Instant::now() < patience
        });
        self.assemble(policies).then(|| self.lineup.clone())
    }

    /// Like [`Self::scan`], but it waits for every file, and always answers.
    pub fn scan_to_end(&mut self, plugin_dir: &Path, policies: &Policies) -> Lineup {
        self.look(plugin_dir);
        self.compile_while(|_| true);
        self.assemble(policies);
        self.lineup.clone()
    }

    /// One file by itself, wherever it is, whoever may write to it, and whatever its name.
    pub fn load_file(&self, path: &Path, policies: &Policies) -> Result<Plugin, LoadError> {
        self.candidate(Source::File(path.into()))?.configure(policies, &self.known_series)
    }

    pub fn candidate(&self, source: Source) -> Result<Candidate, LoadError> {
        let (digest, code) =
            prepare(&source, &self.cache, &self.compiler, &BTreeMap::new(), &|| true)
                .map_err(|failure| LoadError::Plugin(failure.reason))?;
        Ok(Candidate(Compiled { source, digest, code }))
    }

    /// A folder that cannot be listed says nothing about its files, so they stay as they are.
    fn look(&mut self, plugin_dir: &Path) {
        let mut listing = folder::list(plugin_dir);
        let is_gone = |source: &Source, listing: &folder::Listing| matches!(source, Source::File(path) if !listing.contains_key(path));
        if listing
            .as_ref()
            .is_ok_and(|listing| self.slots.keys().any(|each| is_gone(each, listing)))
        {
            thread::sleep(GAP);
            listing = folder::list(plugin_dir);
        }
        self.folder_error = listing.as_ref().err().map(|error| (plugin_dir.into(), error.clone()));
        let Ok(listing) = listing else { return };
        self.slots.retain(|source, _| !is_gone(source, &listing));
        for (path, found) in listing {
            let slot = self.slots.entry(Source::File(path)).or_default();
            match found {
                Ok(stamp) if slot.stamp.as_ref() == Some(&stamp) => {}
                Ok(stamp) => *slot = Slot { stamp: Some(stamp), ..Slot::default() },
                Err(refusal) => *slot = Slot::ended(Err(refusal.into())),
            }
        }
    }

    fn compile_while(&mut self, is_worth_the_wait: impl Fn(&Source) -> bool) {
        loop {
            self.slots.values_mut().for_each(Slot::collect);
            self.start_jobs();
            let mut busy =
                self.slots.iter().filter(|(_, slot)| slot.is_due() || slot.job.is_some());
            if !busy.any(|(source, _)| is_worth_the_wait(source)) {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn start_jobs(&mut self) {
        let running = self.slots.values().filter(|slot| slot.job.is_some());
        let mut large = running.clone().any(Slot::is_large);
        let mut free = AT_ONCE.saturating_sub(running.count());
        for (source, slot) in &mut self.slots {
            if free == 0 || !slot.is_due() || (large && slot.is_large()) {
                continue;
            }
            (free, large) = (free - 1, large || slot.is_large());
            let in_use = self.lineup.plugins().map(|plugin| &plugin.compiled);
            let in_use = in_use.map(|each| (each.digest.clone(), each.code.clone())).collect();
            let (source, cache, compiler) =
                (source.clone(), self.cache.clone(), self.compiler.clone());
            let wanted = Arc::new(());
            let watch = Arc::downgrade(&wanted);
            let job =
                move || prepare(&source, &cache, &compiler, &in_use, &|| watch.strong_count() > 0);
            match thread::Builder::new().name("policy-compile".into()).spawn(job) {
                Ok(thread) => slot.job = Some(Job { thread, _wanted: wanted }),
                Err(error) => slot.outcome = Some((Err(error.into()), Instant::now())),
            }
        }
    }

    /// Whether there is a new lineup.
    fn assemble(&mut self, policies: &Policies) -> bool {
        let slots = self.slots.iter();
        let mut offers: Vec<_> =
            slots.map(|(source, slot)| (source.clone(), slot.offer(source))).collect();
        let folder = self.folder_error.clone();
        offers.extend(folder.map(|(path, error)| (Source::File(path), Offer::Broken(error))));
        let outline = |(source, offer): &(Source, Offer)| match offer {
            Offer::Ready(compiled) => (source.clone(), Some(Ok(compiled.digest.clone()))),
            Offer::Broken(reason) => (source.clone(), Some(Err(reason.clone()))),
            Offer::Compiling => (source.clone(), None),
        };
        let basis =
            Basis { policies: policies.clone(), sources: offers.iter().map(outline).collect() };
        let changed = self.basis.as_ref() != Some(&basis);
        if changed {
            self.lineup = Lineup::assemble(offers, &self.lineup, policies, &self.known_series);
            self.basis = Some(basis);
        }
        changed
    }
}

impl Slot {
    fn ended(outcome: Outcome) -> Self {
        Self { outcome: Some((outcome, Instant::now())), ..Self::default() }
    }

    fn is_large(&self) -> bool {
        self.stamp.as_ref().is_some_and(|stamp| stamp.size > LARGE)
    }

    fn is_due(&self) -> bool {
        self.job.is_none()
            && self.outcome.as_ref().is_none_or(|(outcome, at)| {
                outcome.as_ref().is_err_and(|failure| failure.may_pass && at.elapsed() > RETRY)
            })
    }

    fn collect(&mut self) {
        if let Some(job) = self.job.take_if(|job| job.thread.is_finished()) {
            let panicked = |_| Err("the compiler panicked".to_owned().into());
            self.outcome = Some((job.thread.join().unwrap_or_else(panicked), Instant::now()));
        }
    }

    fn offer(&self, source: &Source) -> Offer {
        match &self.outcome {
            None => Offer::Compiling,
            Some((Err(failure), _)) => Offer::Broken(failure.reason.clone()),
            Some((Ok((digest, code)), _)) => Offer::Ready(Compiled {
                source: source.clone(),
                digest: digest.clone(),
                code: code.clone(),
            }),
        }
    }
}

/// The digest is of the very bytes that are compiled, whatever happens to the file meanwhile.
fn prepare(
    source: &Source,
    cache: &Cache,
    compiler: &Compiler,
    in_use: &BTreeMap<String, Code>,
    is_wanted: &dyn Fn() -> bool,
) -> Outcome {
    let wasm = match source {
        Source::BuiltIn(name) => BUILT_IN
            .iter()
            .find(|(own, _)| own == name)
            .map(|(_, wasm)| wasm.to_vec())
            .unwrap_or_default(),
        Source::File(path) => {
            folder::read(path).map_err(|reason| Failure { reason, may_pass: true })?
        }
    };
    let digest = files::digest(&wasm);
    let code = match in_use.get(&digest) {
        Some(code) => code.clone(),
        None => cache.code(&digest, || compiler.compile(&wasm, is_wanted))?,
    };
    Ok((digest, code))
}
