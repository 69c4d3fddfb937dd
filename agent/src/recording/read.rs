use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    path::Path,
    sync::Arc,
    time::Duration,
};

use flate2::bufread::GzDecoder;

use super::{
    FORMAT, Frame, Header, LABEL_BYTES, LINE_BYTES, LINE_ITEMS, Line, NAMES, SERIES, VERSION,
};
use crate::{
    model::{DataSource, RequestList, TopicSettings},
    series::{Coverage, Gap, Metric, Reading, Timestamp, is_series_name},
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
    lines: u64,
    frame: Frame,
    /// Why the rounds ended before the file did.
    pub torn: Option<String>,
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
        let mut reader = Self { source, lines: 0, frame: Frame::default(), torn: None };
        let header = reader.line()?.and_then(|line| serde_json::from_slice::<Header>(&line).ok());
        match header.filter(|header| header.format == FORMAT).map(|header| header.version) {
            Some(VERSION) => Ok(reader),
            Some(newer @ VERSION..) => Err(Error::NewerFormat(newer)),
            _ => Err(Error::NotARecording),
        }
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
        let line: Line = serde_json::from_slice(json)
            .map_err(|error| LineError::NotARound(error.to_string()))?;
        let (snapshot, at) = (&mut self.frame.snapshot, Timestamp::from_millis(line.at));
        if line.round <= self.frame.number || at <= snapshot.at {
            return Err(LineError::OutOfOrder);
        }
        if !INTERVAL_MILLIS.contains(&line.interval) {
            return Err(LineError::BadInterval);
        }
        self.frame.number = line.round;
        self.frame.interval = Duration::from_millis(line.interval);
        snapshot.at = at;
        if let Some(node) = line.node {
            snapshot.node = node;
        }
        if let Some(known) = line.topics {
            // A recording need not name a gap, so no topics at all may mean that none was read.
            let unnamed = known.is_empty().then_some(Gap::Unreadable);
            snapshot.topics = Arc::new(TopicSettings { known, gap: line.topics_gap.or(unnamed) });
        }
        if let Some([jmx, kafka]) = line.sources {
            snapshot.sources = [(DataSource::Jmx, jmx), (DataSource::Kafka, kafka)].into();
        }

        let readings = &mut snapshot.readings;
        if let Some(series) = line.series {
            at_most(series.len(), NAMES, "names of series")?;
            if !series.iter().all(|(name, _)| is_series_name(name)) {
                return Err(LineError::BadSeriesName);
            }
            let metrics = series.iter().map(|(name, kind)| Metric::own(name, *kind, "", ""));
            *readings = metrics.map(|metric| Reading::complete(&metric, [])).collect();
        }
        if let Some(partial) = line.partial {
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
        for (index, answered) in line.answered {
            at_most(answered.len(), RequestList::MAX_IN_ALL, "requests for a series")?;
            reading(readings, index)?.answered = Some(answered);
        }
        for (index, labels) in line.labels {
            let values = &mut reading(readings, index)?.values;
            let kept = values.iter().map(|(_, value)| *value).chain(std::iter::repeat(f64::NAN));
            *values = labels.into_iter().zip(kept).collect();
        }
        at_most(readings.iter().map(|each| each.values.len()).sum(), SERIES, "series")?;
        if has_new_labels && label_bytes(readings) > LABEL_BYTES {
            return Err(LineError::OverLimit(LABEL_BYTES >> 20, "MiB of labels"));
        }
        for (index, text) in line.values {
            let mut given = text.split_ascii_whitespace();
            for (_, value) in &mut reading(readings, index)?.values {
                *value = given.next().and_then(|each| each.parse().ok()).unwrap_or(f64::NAN);
            }
            if given.next().is_some() {
                return Err(LineError::BadValues(index));
            }
        }
        let is_bad = |reading: &Reading| reading.values.iter().any(|(_, value)| !value.is_finite());
        readings.iter().position(is_bad).map_or(Ok(()), |index| Err(LineError::BadValues(index)))
    }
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
