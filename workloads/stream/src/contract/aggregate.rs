//! `-reducer aggregate`: a key `FUNCTION:NAME` says what to make of its values. They arrive in byte order, so
//! no function has to hold them.

use std::collections::BTreeMap;
use std::str::FromStr;

use mesh_hadoop::seqfile::java_real;

const FUNCTIONS: &str = "LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, \
                         StringValueMin, UniqValueCount or ValueHistogram";
const QUOTED_BYTES: usize = 80;

/// The values of one key.
pub struct Aggregator {
    key: Vec<u8>,
    name_at: usize,
    state: State,
}

enum State {
    Sum(i64),
    Max(i64),
    Min(i64),
    DoubleSum(f64),
    Last(Vec<u8>),
    First(Option<Vec<u8>>),
    Distinct(u64, Option<Vec<u8>>),
    Histogram(Histogram),
}

impl Aggregator {
    pub fn new(key: &[u8]) -> Result<Self, String> {
        let colon = memchr::memchr(b':', key).unwrap_or_default();
        let state = match &key[..colon].to_ascii_lowercase()[..] {
            b"longvaluesum" => State::Sum(0),
            b"longvaluemax" => State::Max(i64::MIN),
            b"longvaluemin" => State::Min(i64::MAX),
            b"doublevaluesum" => State::DoubleSum(0.0),
            b"stringvaluemax" => State::Last(Vec::new()),
            b"stringvaluemin" => State::First(None),
            b"uniqvaluecount" => State::Distinct(0, None),
            b"valuehistogram" => State::Histogram(Histogram::default()),
            _ => {
                let key = quote(key);
                return Err(format!("aggregate got the key {key}: start each with {FUNCTIONS}, and a colon"));
            }
        };
        Ok(Self { key: key.into(), name_at: colon + 1, state })
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn add(&mut self, value: &[u8], times: u64) -> Result<(), String> {
        self.state.add(value, times).ok_or_else(|| {
            let (key, value) = (quote(&self.key), quote(value));
            format!("aggregate needs a number for the key {key}, but the mapper wrote {value}")
        })
    }

    /// The name and its result.
    pub fn finish(mut self) -> (Vec<u8>, Vec<u8>) {
        let result = match self.state {
            State::Sum(number) | State::Max(number) | State::Min(number) => number.to_string().into(),
            State::DoubleSum(sum) => java_real(sum).into(),
            State::Last(value) => value,
            State::First(value) => value.unwrap_or_default(),
            State::Distinct(count, _) => count.to_string().into(),
            State::Histogram(histogram) => histogram.report().into(),
        };
        (self.key.split_off(self.name_at), result)
    }
}

impl State {
    fn add(&mut self, value: &[u8], times: u64) -> Option<()> {
        match self {
            Self::Sum(sum) => *sum = sum.wrapping_add(parse::<i64>(value)?.wrapping_mul(times.cast_signed())),
            Self::Max(max) => *max = parse::<i64>(value)?.max(*max),
            Self::Min(min) => *min = parse::<i64>(value)?.min(*min),
            Self::DoubleSum(sum) => {
                // A product would round by how the repeats happened to be grouped.
                let number: f64 = parse(value.trim_ascii())?;
                (0..times).for_each(|_| *sum += number);
            }
            Self::Last(last) => value.clone_into(last),
            Self::First(first) => drop(first.get_or_insert_with(|| value.into())),
            Self::Distinct(_, Some(last)) if last == value => {}
            Self::Distinct(count, last) => (*count, *last) = (*count + 1, Some(value.into())),
            Self::Histogram(histogram) => histogram.add(value, times)?,
        }
        Some(())
    }
}

/// Statistics of how often each item occurs. A value is `ITEM` or `ITEM TAB COUNT`.
#[derive(Default)]
struct Histogram {
    /// Items that may come again: those that the latest value starts with.
    open: BTreeMap<Vec<u8>, i64>,
    items_by_count: BTreeMap<i64, u64>,
}

impl Histogram {
    fn add(&mut self, value: &[u8], times: u64) -> Option<()> {
        let (item, count) = match memchr::memrchr(b'\t', value) {
            Some(tab) => (&value[..tab], parse::<i64>(&value[tab + 1..])?),
            None => (value, 1),
        };
        self.close(|item| !value.starts_with(item));
        let total = self.open.entry(item.into()).or_default();
        *total = total.wrapping_add(count.wrapping_mul(times.cast_signed()));
        Some(())
    }

    fn close(&mut self, is_complete: impl Fn(&[u8]) -> bool) {
        for (_, count) in self.open.extract_if(.., |item, _| is_complete(item)) {
            *self.items_by_count.entry(count).or_default() += 1;
        }
    }

    /// The number of items, and the least, median, greatest, mean and standard deviation of their counts.
    fn report(mut self) -> String {
        self.close(|_| true);
        let counts = || {
            self.items_by_count.iter().flat_map(|(&count, &items)| std::iter::repeat_n(count, items as usize))
        };
        let items = counts().count();
        let mean = counts().fold(0, i64::wrapping_add) as f64 / items as f64;
        let squares: f64 = counts().map(|count| (count as f64 - mean) * (count as f64 - mean)).sum();
        let [least, median, greatest] =
            [0, items / 2, items.saturating_sub(1)].map(|place| counts().nth(place).unwrap_or_default());
        let [mean, deviation] = [mean, (squares / items as f64).sqrt()].map(java_real);
        format!("{items}\t{least}\t{median}\t{greatest}\t{mean}\t{deviation}")
    }
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn quote(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]))
}
