//! The Java types of keys and values, and the bytes that each stands for.

use std::fmt::{Debug, UpperExp};
use std::io::{self, Read};

use super::varint::{as_length, read_array, read_int, read_length, read_varint};

/// Texts and bytes lose their length prefix. Numbers and booleans become text, as Java prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writable {
    Text,
    Bytes,
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Varint,
    Float,
    Double,
    /// Any other class, whose bytes stay as Java wrote them.
    Unknown,
}

pub(super) enum Payload {
    Follows(u64),
    Printed(String),
    Rest,
}

impl Writable {
    pub fn of_class(class: &str) -> Self {
        match class.strip_prefix("org.apache.hadoop.").unwrap_or_default() {
            "io.Text" => Self::Text,
            "io.BytesWritable" | "hbase.io.ImmutableBytesWritable" => Self::Bytes,
            "io.NullWritable" => Self::Null,
            "io.BooleanWritable" => Self::Boolean,
            "io.ByteWritable" => Self::Byte,
            "io.ShortWritable" => Self::Short,
            "io.IntWritable" => Self::Int,
            "io.LongWritable" => Self::Long,
            "io.VIntWritable" | "io.VLongWritable" => Self::Varint,
            "io.FloatWritable" => Self::Float,
            "io.DoubleWritable" => Self::Double,
            _ => Self::Unknown,
        }
    }

    /// Reads a length prefix, or all of a number.
    pub(super) fn begin(self, input: &mut dyn Read) -> io::Result<Payload> {
        Ok(Payload::Printed(match self {
            Self::Text => return read_length(input).map(Payload::Follows),
            Self::Bytes => return as_length(read_int(input)?).map(Payload::Follows),
            Self::Unknown => return Ok(Payload::Rest),
            Self::Null => String::new(),
            Self::Boolean => (read_array(input)? != [0]).to_string(),
            Self::Byte => i8::from_be_bytes(read_array(input)?).to_string(),
            Self::Short => i16::from_be_bytes(read_array(input)?).to_string(),
            Self::Int => read_int(input)?.to_string(),
            Self::Long => i64::from_be_bytes(read_array(input)?).to_string(),
            Self::Varint => read_varint(input)?.to_string(),
            Self::Float => java_real(f32::from_be_bytes(read_array(input)?)),
            Self::Double => java_real(f64::from_be_bytes(read_array(input)?)),
        }))
    }
}

/// Spells a float or a double as Java does.
pub fn java_real(number: impl Into<f64> + Copy + Debug + UpperExp) -> String {
    let size = number.into().abs();
    if size.is_infinite() {
        format!("{number:?}").replace("inf", "Infinity")
    } else if size.is_nan() || size == 0.0 || (1e-3..1e7).contains(&size) {
        format!("{number:?}")
    } else {
        let text = format!("{number:E}");
        if text.contains('.') { text } else { text.replace('E', ".0E") }
    }
}
