use std::{cell::RefCell, collections::BTreeMap};

use crate::{File, Loading, Policy, Series};

/// What the agent offers to [`Policy::prepare`]. Load a policy with it before it goes to a bench.
#[derive(Default)]
pub struct Files {
    texts: BTreeMap<String, String>,
    series: Vec<(String, Series)>,
    previous: Vec<u8>,
    warnings: RefCell<Vec<String>>,
}

impl Files {
    /// Adds a file, or replaces its text.
    pub fn file(&mut self, path: &str, text: &str) -> &mut Self {
        self.texts.insert(path.into(), text.into());
        self
    }

    /// Adds a series that has the name `in_prometheus` there.
    pub fn series(&mut self, in_prometheus: &str, name: &str, labels: &[&str]) -> &mut Self {
        let labels = Some(labels.iter().map(|&key| key.into()).collect());
        self.series.push((in_prometheus.into(), Series { name: name.into(), labels }));
        self
    }

    /// Prepares the policy as the agent would, and returns its warnings.
    pub fn load(&mut self, policy: &mut impl Policy) -> Vec<String> {
        self.previous = policy.prepare(self);
        policy.take_prepared(&self.previous);
        self.warnings.take()
    }
}

impl Loading for Files {
    fn files(&self) -> Vec<File> {
        let file =
            |(path, text): (&String, &String)| File { path: path.clone(), text: Ok(text.clone()) };
        self.texts.iter().map(file).collect()
    }

    fn prometheus_series(&self, name: &str) -> Result<Vec<Series>, String> {
        let named = self.series.iter().filter(|(own, _)| own == name);
        let found = Vec::from_iter(named.map(|(_, series)| series.clone()));
        if found.is_empty() { Err(format!("the agent has no series {name}")) } else { Ok(found) }
    }

    fn previous(&self) -> Vec<u8> {
        self.previous.clone()
    }

    fn warn(&self, text: &str) {
        self.warnings.borrow_mut().push(text.into());
    }
}
