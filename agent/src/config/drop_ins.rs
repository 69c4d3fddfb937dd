//! Sets a broken drop-in aside, so that one team's file costs the others nothing.

use std::path::PathBuf;

use super::{Error, toml_file::Text};

/// Each one costs another reading of all the files.
const MAX_REFUSED: usize = 20;

pub struct Accepted<T> {
    pub value: T,
    /// What `value` was made from.
    pub texts: Vec<Text>,
    pub refused: Vec<RefusedDropIn>,
}

#[derive(Clone, Debug)]
pub struct RefusedDropIn {
    pub path: PathBuf,
    pub error: Error,
    /// Its earlier text stands in for it. Otherwise it is left out.
    pub has_earlier: bool,
}

/// `seen` starts with the main file, whose errors refuse the whole.
pub fn accept<T>(
    seen: &[Text],
    earlier: &[Text],
    make: impl Fn(&[Text]) -> Result<T, Error>,
) -> Result<Accepted<T>, Error> {
    let mut texts = seen.to_vec();
    let mut refused = Vec::<RefusedDropIn>::new();
    loop {
        let error = match make(&texts) {
            Ok(value) => return Ok(Accepted { value, texts, refused }),
            Err(error) => error,
        };
        let place = texts.iter().position(|text| text.path == error.file());
        let place = place.unwrap_or_default();
        if place == 0 || refused.len() >= MAX_REFUSED {
            // This error may only be the result of leaving out the first file that was refused.
            return Err(refused.into_iter().next().map_or(error, |first| first.error));
        }
        let text = texts.remove(place);
        if let Some(again) = refused.iter_mut().find(|each| each.path == text.path) {
            again.has_earlier = false;
            continue;
        }
        let stand_in = earlier.iter().find(|each| each.path == text.path && **each != text);
        if let Some(stand_in) = stand_in {
            texts.insert(place, stand_in.clone());
        }
        refused.push(RefusedDropIn { path: text.path, error, has_earlier: stand_in.is_some() });
    }
}
