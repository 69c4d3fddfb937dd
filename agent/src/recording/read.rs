use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    path::Path,
    time::Duration,
};

use flate2::bufread::GzDecoder;

use super::{
    FORMAT, Frame, Header, LABEL_BYTES, LINE_BYTES, LINE_ITEMS, Line, NAMES, SERIES, VERSION,
};
use crate::series::{Coverage, Metric, Reading, Timestamp, is_series_name};

/// As the config allows, which counts whole seconds.
const INTERVAL_MILLIS: Range<u64> = 1..3_601_000;
/// What a label takes beside its text.
const LABEL_OVERHEAD: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read it: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is not a recording; make one with `brokerguard record`")]
    NoRecording,
    #[error("it has format {0}, and this release reads up to {VERSION}; upgrade brokerguard")]
    Newer(u64),
    #[error("line {0} is larger than the limit of {limit} MiB", limit = LINE_BYTES >> 20)]
    TooLarge(u64),
    #[error("line {0} has more than the limit of {LINE_ITEMS} items")]
    TooManyItems(u64),
    #[error("line {0} is not a round: {1}")]
    Malformed(u64, String),
}

/// Holds one round at a time, so a recording may be of any length.
pub struct Reader<R> {
    source: R,
    lines: u64,
    frame: Frame,
    torn: Option<String>,
}

impl Reader<BufReader<File>> {
    pub fn open(path: &Path) -> Result<Self, Error> {
        if !fs::metadata(path)?.is_file() {
            return Err(Error::NoRecording);
        }
        Self::new(BufReader::new(File::open(path)?))
    }
}

impl<R: BufRead> Reader<R> {
    pub fn new(source: R) -> Result<Self, Error> {
        let mut reader = Self { source, lines: 0, frame: Frame::default(), torn: None };
        let header = reader.line()?.and_then(|line| serde_json::from_slice::<Header>(&line).ok());
        match header.filter(|header| header.format == FORMAT).map(|header| header.version) {
            Some(VERSION) => Ok(reader),
            Some(newer @ VERSION..) => Err(Error::Newer(newer)),
            _ => Err(Error::NoRecording),
        }
    }

    /// `None` at the end, and where the file is [torn](Self::torn).
    pub fn next_round(&mut self) -> Result<Option<&Frame>, Error> {
        let Some(line) = self.line()? else { return Ok(None) };
        if line.iter().filter(|byte| matches!(byte, b'{' | b',')).nth(LINE_ITEMS).is_some() {
            return Err(Error::TooManyItems(self.lines));
        }
        serde_json::from_slice(&line)
            .map_err(|error| error.to_string().chars().take(200).collect())
            .and_then(|line| self.apply(line))
            .map_err(|fault| Error::Malformed(self.lines, fault))?;
        Ok(Some(&self.frame))
    }

    /// Why the rounds ended before the file did.
    pub fn torn(&self) -> Option<&str> {
        self.torn.as_deref()
    }

    fn line(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if self.torn.is_some() || self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.lines += 1;
        let mut line = Vec::new();
        match GzDecoder::new(&mut self.source).take(LINE_BYTES + 1).read_to_end(&mut line) {
            Ok(size) if size as u64 > LINE_BYTES => Err(Error::TooLarge(self.lines)),
            Ok(_) => Ok(Some(line)),
            Err(error) => {
                let (number, left_out) = (self.lines, "the rounds before it are whole");
                self.torn = Some(format!("line {number} is torn or damaged ({error}); {left_out}"));
                Ok(None)
            }
        }
    }

    fn apply(&mut self, line: Line) -> Result<(), String> {
        let (frame, at) = (&mut self.frame, Timestamp::from_millis(line.at));
        if line.round <= frame.number || at <= frame.snapshot.at {
            return Err("it does not follow the round before".into());
        }
        if !INTERVAL_MILLIS.contains(&line.interval) {
            return Err("its interval is 0, or more than the limit of 1h".into());
        }
        (frame.number, frame.interval) = (line.round, Duration::from_millis(line.interval));
        let snapshot = &mut frame.snapshot;
        snapshot.at = at;
        line.node.into_iter().for_each(|node| snapshot.node = node);
        line.topics.into_iter().for_each(|topics| snapshot.topics = topics);
        line.sight.into_iter().for_each(|sight| [snapshot.sight, snapshot.listener] = sight);

        let readings = &mut snapshot.readings;
        if let Some(series) = line.series {
            if series.len() > NAMES || !series.iter().all(|(name, _)| is_series_name(name)) {
                return Err(format!("it must list up to {NAMES} names of series"));
            }
            let metrics = series.iter().map(|(name, kind)| Metric::own(name, *kind, "", ""));
            *readings = metrics.map(|metric| Reading::complete(&metric, [])).collect();
        }
        if let Some(partial) = line.partial {
            readings.iter_mut().for_each(|each| each.coverage = Coverage::Complete);
            for place in partial {
                reading(readings, place)?.coverage = Coverage::Partial;
            }
        }
        let has_new_labels = !line.labels.is_empty();
        for (place, labels) in line.labels {
            let values = &mut reading(readings, place)?.values;
            let kept = values.iter().map(|(_, value)| *value).chain(std::iter::repeat(f64::NAN));
            *values = labels.into_iter().zip(kept).collect();
        }
        if readings.iter().map(|each| each.values.len()).sum::<usize>() > SERIES {
            return Err(format!("it has more than the limit of {SERIES} series"));
        }
        if has_new_labels && label_bytes(readings) > LABEL_BYTES {
            return Err(format!(
                "its labels take more than the limit of {} MiB",
                LABEL_BYTES >> 20
            ));
        }
        for (place, text) in line.values {
            let mut given = text.split_ascii_whitespace();
            for (_, value) in &mut reading(readings, place)?.values {
                *value = given.next().and_then(|each| each.parse().ok()).unwrap_or(f64::NAN);
            }
            if given.next().is_some() {
                return Err(format!("series {place} has more values than labels"));
            }
        }
        match readings.iter().find(|it| it.values.iter().any(|(_, value)| !value.is_finite())) {
            Some(bad) => Err(format!("{} lacks a finite value", bad.metric.name)),
            None => Ok(()),
        }
    }
}

fn reading(readings: &mut [Reading], place: usize) -> Result<&mut Reading, String> {
    readings.get_mut(place).ok_or_else(|| format!("it has no series {place}"))
}

fn label_bytes(readings: &[Reading]) -> usize {
    let labels = readings.iter().flat_map(|each| &each.values).flat_map(|(set, _)| set.iter());
    labels.map(|(key, value)| key.len() + value.len() + LABEL_OVERHEAD).sum()
}
