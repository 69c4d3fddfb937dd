use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    path::Path,
    sync::Arc,
    time::Duration,
};

use flate2::bufread::GzDecoder;

use super::{
    FORMAT, Frame, Header, LABEL_BYTES, LINE_BYTES, LINE_ITEMS, Line, NAMES, RoundStatus, SERIES,
    VERSION,
};
use crate::{
    model::{DataSource, RequestList, TopicSettings},
    series::{Coverage, Gap, Kind, Metric, Reading, Timestamp, is_series_name},
};

/// This is what the config allows, which counts whole seconds.
const INTERVAL_MILLIS: Range<u64> = 1..3_601_000;
/// A label takes this many bytes more than its text.
const LABEL_OVERHEAD: usize = 64;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the file: {0}")]
    Unreadable(#[from] io::Error),
    #[error("the file is not a recording; make one with `brokerguard record`")]
    NotARecording,
    #[error("the file has format {0}, but this release reads up to {VERSION}; upgrade brokerguard")]
    NewerFormat(u64),
    #[error("line {0} cannot be replayed: {1}; make a new recording")]
    BadLine(u64, LineError),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LineError {
    #[error("it is larger than the limit of {} MiB", LINE_BYTES >> 20)]
    TooLarge,
    #[error("it has more than the limit of {0} {1}")]
    OverLimit(usize, &'static str),
    #[error("it is not a round ({0:.200})")]
    NotARound(String),
    #[error("it does not follow the round before")]
    OutOfOrder,
    #[error("its interval is 0, or more than the limit of 1h")]
    BadInterval,
    #[error("it has a series whose name is not valid")]
    BadSeriesName,
    #[error("it has no series {0}")]
    UnknownSeries(usize),
    #[error("series {0} does not have one finite value for each set of labels")]
    BadValues(usize),
}

/// Holds one round at a time, so a recording may be of any length.
pub struct Reader<R> {
    source: R,
    header: Header,
    lines: u64,
    last_round: u64,
    /// Every series, with the values that it was last given.
    series: Vec<Reading>,
    only: Option<BTreeSet<Arc<str>>>,
    frame: Frame,
    /// Why the rounds ended before the file did.
    pub torn: Option<String>,
    /// The file ends inside a line, as it does if its writer was killed or is still writing.
    pub is_cut_short: bool,
}

impl Reader<BufReader<File>> {
    pub fn open(path: &Path) -> Result<Self> {
        if !fs::metadata(path)?.is_file() {
            return Err(Error::NotARecording);
        }
        Self::new(BufReader::new(File::open(path)?))
    }
}

impl<R: BufRead> Reader<R> {
    pub fn new(source: R) -> Result<Self> {
        let mut reader = Self {
            source,
            header: Header::default(),
            lines: 0,
            last_round: 0,
            series: Vec::new(),
            only: None,
            frame: Frame::default(),
            torn: None,
            is_cut_short: false,
        };
        let header = reader.line()?.and_then(|line| serde_json::from_slice::<Header>(&line).ok());
        reader.header = header.filter(|it| it.format == FORMAT).ok_or(Error::NotARecording)?;
        match reader.header.version {
            0 => Err(Error::NotARecording),
            1..=VERSION => Ok(reader),
            newer => Err(Error::NewerFormat(newer)),
        }
    }

    /// From now on, the frames have only these series. The values of the others are not parsed.
    pub fn keep_only(&mut self, names: BTreeSet<Arc<str>>) {
        self.only = Some(names);
    }

    /// The host that made the recording. Format 1 does not name it.
    pub fn host(&self) -> Option<&str> {
        self.header.host.as_deref()
    }

    /// The frame that was last returned. The next one does not depend on its number.
    pub(crate) fn frame_mut(&mut self) -> &mut Frame {
        &mut self.frame
    }

    /// Returns `None` at the end, and where the file is [torn](Self::torn).
    pub fn next_round(&mut self) -> Result<Option<&Frame>> {
        let Some(line) = self.line()? else { return Ok(None) };
        self.apply(&line).map_err(|reason| Error::BadLine(self.lines, reason))?;
        Ok(Some(&self.frame))
    }

    fn line(&mut self) -> Result<Option<Vec<u8>>> {
        if self.torn.is_some() || self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.lines += 1;
        let mut line = Vec::new();
        let (number, decoder) = (self.lines, GzDecoder::new(&mut self.source));
        if let Err(error) = decoder.take(LINE_BYTES + 1).read_to_end(&mut line) {
            self.torn = Some(format!("line {number} is damaged ({error}); the replay ends there"));
            self.is_cut_short = error.kind() == io::ErrorKind::UnexpectedEof;
            return Ok(None);
        }
        if line.len() as u64 > LINE_BYTES {
            return Err(Error::BadLine(number, LineError::TooLarge));
        }
        Ok(Some(line))
    }

    fn apply(&mut self, json: &[u8]) -> Result<(), LineError> {
        let items = json.iter().filter(|byte| matches!(byte, b'{' | b',')).count();
        at_most(items, LINE_ITEMS, "items")?;
        let mut line: Line = serde_json::from_slice(json)
            .map_err(|error| LineError::NotARound(error.to_string()))?;
        let (frame, at) = (&mut self.frame, Timestamp::from_millis(line.at));
        if line.round <= self.last_round || at <= frame.snapshot.at {
            return Err(LineError::OutOfOrder);
        }
        if !INTERVAL_MILLIS.contains(&line.interval) {
            return Err(LineError::BadInterval);
        }
        self.last_round = line.round;
        frame.number = line.round;
        frame.interval = Duration::from_millis(line.interval);
        frame.snapshot.at = at;
        frame.events = std::mem::take(&mut line.events);
        if let Some(node) = line.node.take() {
            frame.snapshot.node = node;
        }
        if let Some([jmx, kafka]) = line.sources.take() {
            frame.snapshot.sources = [(DataSource::Jmx, jmx), (DataSource::Kafka, kafka)].into();
        }
        if let Some(settings) = line.broker_settings.take() {
            frame.snapshot.broker_settings = settings;
        }
        apply_status(&mut frame.status, &mut line);
        self.apply_topics(&mut line)?;
        if let Some(names) = line.series.take() {
            self.apply_names(names)?;
        }
        let thinned = BTreeSet::from_iter(std::mem::take(&mut line.thinned));
        if let Some(&index) = thinned.last() {
            reading(&mut self.series, index)?;
        }
        self.apply_labels(&mut line)?;
        self.apply_values(&line.values)?;
        self.show_series(&thinned)
    }

    fn apply_topics(&mut self, line: &mut Line) -> Result<(), LineError> {
        let topics = &mut self.frame.snapshot.topics;
        if let Some(all) = line.topics.take() {
            // Format 1 need not name a gap, so no topics at all may mean that none was read.
            let may_be_unread = self.header.version == 1 && all.0.known.is_empty();
            *topics = all.0;
            Arc::make_mut(topics).gap =
                line.topics_gap.or(may_be_unread.then_some(Gap::Unreadable));
        }
        if line.topic_changes.is_empty() {
            return Ok(());
        }
        let known = &mut Arc::make_mut(topics).known;
        for (topic, settings) in std::mem::take(&mut line.topic_changes) {
            match settings {
                Some(settings) => known.insert(topic, settings),
                None => known.remove(&topic),
            };
        }
        if topic_bytes(topics) > LABEL_BYTES {
            return Err(LineError::OverLimit(LABEL_BYTES >> 20, "MiB of topic settings"));
        }
        Ok(())
    }

    fn apply_names(&mut self, names: Vec<(Arc<str>, Kind)>) -> Result<(), LineError> {
        at_most(names.len(), NAMES, "names of series")?;
        if !names.iter().all(|(name, _)| is_series_name(name)) {
            return Err(LineError::BadSeriesName);
        }
        // In format 1, a new list of names starts every series again.
        if self.header.version == 1 {
            self.series.clear();
        }
        let mut before: BTreeMap<_, _> =
            self.series.drain(..).map(|it| (it.metric.name.clone(), it)).collect();
        for (name, kind) in names {
            let kept = before.remove(&name).filter(|it| it.metric.kind == kind);
            let new = || Reading::complete(&Metric::own(&name, kind, "", ""), []);
            self.series.push(kept.unwrap_or_else(new));
        }
        Ok(())
    }

    fn apply_labels(&mut self, line: &mut Line) -> Result<(), LineError> {
        let readings = &mut self.series;
        if let Some(partial) = line.partial.take() {
            for each in readings.iter_mut() {
                each.coverage = Coverage::Complete;
                each.cause = Gap::default();
            }
            for index in partial {
                let gap = line.gaps.get(&index).copied().unwrap_or_default();
                reading(readings, index)?.mark_partial(gap);
            }
        }
        let has_new_labels = !line.labels.is_empty() || !line.answered.is_empty();
        for (index, answered) in std::mem::take(&mut line.answered) {
            let count = answered.as_ref().map_or(0, Vec::len);
            at_most(count, RequestList::MAX_IN_ALL, "requests for a series")?;
            reading(readings, index)?.answered = answered;
        }
        for (index, labels) in std::mem::take(&mut line.labels) {
            let values = &mut reading(readings, index)?.values;
            let kept = values.iter().map(|(_, value)| *value).chain(std::iter::repeat(f64::NAN));
            *values = labels.into_iter().zip(kept).collect();
        }
        at_most(readings.iter().map(|each| each.values.len()).sum(), SERIES, "series")?;
        if has_new_labels && label_bytes(readings) > LABEL_BYTES {
            return Err(LineError::OverLimit(LABEL_BYTES >> 20, "MiB of labels"));
        }
        Ok(())
    }

    fn apply_values(&mut self, values: &BTreeMap<usize, String>) -> Result<(), LineError> {
        for (&index, text) in values {
            let reading = reading(&mut self.series, index)?;
            if is_wanted(self.only.as_ref(), reading) {
                parse_values(text, reading).ok_or(LineError::BadValues(index))?;
            }
        }
        Ok(())
    }

    fn show_series(&mut self, thinned: &BTreeSet<usize>) -> Result<(), LineError> {
        let Frame { snapshot, thinned: thinned_names, .. } = &mut self.frame;
        snapshot.readings.clear();
        thinned_names.clear();
        for (index, reading) in self.series.iter().enumerate() {
            if !is_wanted(self.only.as_ref(), reading) {
                continue;
            }
            if thinned.contains(&index) {
                thinned_names.push(reading.metric.name.clone());
                let left_out = Reading { cause: Gap::Cut, ..Reading::unreadable(&reading.metric) };
                snapshot.readings.push(left_out);
            } else if reading.values.iter().all(|(_, value)| value.is_finite()) {
                snapshot.readings.push(reading.clone());
            } else {
                return Err(LineError::BadValues(index));
            }
        }
        Ok(())
    }
}

fn apply_status(status: &mut Option<RoundStatus>, line: &mut Line) {
    if let Some(new) = line.status.take() {
        let RoundStatus { findings, policies, .. } = status.take().unwrap_or_default();
        *status = Some(RoundStatus { findings, policies, ..new });
    }
    if let Some(findings) = line.findings.take() {
        status.get_or_insert_default().findings = findings;
    }
    if let Some(policies) = line.policies.take() {
        status.get_or_insert_default().policies = policies;
    }
}

fn is_wanted(only: Option<&BTreeSet<Arc<str>>>, reading: &Reading) -> bool {
    only.is_none_or(|names| names.contains(&reading.metric.name))
}

/// Returns `None` unless the text has one value for each set of labels.
fn parse_values(text: &str, reading: &mut Reading) -> Option<()> {
    let mut next = 0_usize;
    for word in text.split_ascii_whitespace() {
        if let Some(unchanged) = word.strip_prefix('=') {
            next = next.checked_add(unchanged.parse().ok()?)?;
        } else {
            reading.values.get_mut(next)?.1 = word.parse().ok()?;
            next += 1;
        }
    }
    (next == reading.values.len()).then_some(())
}

fn topic_bytes(topics: &TopicSettings) -> usize {
    let names = topics.iter().map(|(topic, _)| topic.len());
    let settings = topics.iter().flat_map(|(_, settings)| settings);
    let settings = settings.map(|(key, value)| key.len() + value.len());
    names.chain(settings).map(|bytes| bytes + LABEL_OVERHEAD).sum()
}

fn at_most(count: usize, limit: usize, what: &'static str) -> Result<(), LineError> {
    if count <= limit { Ok(()) } else { Err(LineError::OverLimit(limit, what)) }
}

fn reading(readings: &mut [Reading], index: usize) -> Result<&mut Reading, LineError> {
    readings.get_mut(index).ok_or(LineError::UnknownSeries(index))
}

fn label_bytes(readings: &[Reading]) -> usize {
    let sets = readings.iter().flat_map(|each| &each.values).map(|(set, _)| set);
    let answered = readings.iter().flat_map(|each| each.answered.iter().flatten());
    let labels = sets.chain(answered).flat_map(|set| set.iter());
    labels.map(|(key, value)| key.len() + value.len() + LABEL_OVERHEAD).sum()
}
