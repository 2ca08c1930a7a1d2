//! Reads single settings. An error names the one at fault.

use std::collections::BTreeMap;
use std::str::FromStr;

use mesh_command::Setup;

use super::Compression;
use super::names::{self, hadoop_class};
use crate::contract::{Fields, KeyOrder, KeySpecs, Partitioner};

const MAX_ATTEMPTS: u32 = 51;

/// The settings as the user wrote them.
#[derive(Clone, Copy)]
pub(super) struct Given<'a>(pub &'a BTreeMap<String, String>);

impl<'a> Given<'a> {
    pub fn text(self, name: &str, default: &'a str) -> &'a str {
        self.0.get(name).map_or(default, String::as_str)
    }

    pub fn number<T: FromStr>(self, name: &str) -> Result<Option<T>, String> {
        let parse =
            |text: &String| text.trim().parse().map_err(|_| format!("{name}={text}: give a whole number"));
        self.0.get(name).map(parse).transpose()
    }

    pub fn within(self, name: &str, least: u32, most: u32) -> Result<Option<u32>, String> {
        match self.number(name)? {
            Some(number) if number < least => Err(format!("{name}={number}: give at least {least}")),
            Some(number) if number > most => Err(format!("{name}={number}: the limit is {most}")),
            number => Ok(number),
        }
    }

    pub fn attempts(self, name: &str, setup: &Setup) -> Result<u32, String> {
        Ok(self.within(name, 1, u32::MAX)?.unwrap_or(setup.retries.saturating_add(1)).min(MAX_ATTEMPTS))
    }

    pub fn flag(self, name: &str, default: bool) -> Result<bool, String> {
        let Some(text) = self.0.get(name) else { return Ok(default) };
        text.trim().to_lowercase().parse().map_err(|_| format!("{name}={text}: give true or false"))
    }

    fn separator(self, name: &str) -> Result<Vec<u8>, String> {
        match self.text(name, "\t") {
            "" => Err(format!("{name} is empty: give a separator, or leave it out for a tab")),
            text => Ok(text.into()),
        }
    }

    /// The first of `known` is the default.
    pub fn class(self, name: &str, known: &[&'a str]) -> Result<&'a str, String> {
        let class = self.text(name, known[0]).trim();
        known.iter().copied().find(|&known| known == hadoop_class(class)).ok_or_else(|| {
            format!("the Java class {class} is not supported: {name} may be {}", known.join(" or "))
        })
    }

    pub fn fields(self, phase: &str) -> Result<Fields, String> {
        Ok(Fields {
            separator: self.separator(&format!("stream.{phase}.output.field.separator"))?,
            in_key: self.number(&format!("stream.num.{phase}.output.key.fields"))?.unwrap_or(1),
        })
    }

    fn key_specs(self, options: &str, name: &str) -> Result<Option<KeySpecs>, String> {
        let separator = self.separator("mapreduce.map.output.key.field.separator")?;
        let specs = (!options.is_empty()).then(|| KeySpecs::parse(options, &separator));
        specs.transpose().map_err(|cause| format!("{name}: {cause}"))
    }

    pub fn order(self) -> Result<KeyOrder, String> {
        const OPTIONS: &str = "mapreduce.partition.keycomparator.options";
        if self.class(names::COMPARATOR, &["Text$Comparator", "KeyFieldBasedComparator"])?
            == "Text$Comparator"
        {
            return Ok(KeyOrder::Bytes);
        }
        Ok(self.key_specs(self.text(OPTIONS, ""), OPTIONS)?.map_or(KeyOrder::Bytes, KeyOrder::Fields))
    }

    pub fn partitioner(self) -> Result<Partitioner, String> {
        const OPTIONS: &str = "mapreduce.partition.keypartitioner.options";
        if self.class(names::PARTITIONER, &["HashPartitioner", "KeyFieldBasedPartitioner"])?
            == "HashPartitioner"
        {
            return Ok(Partitioner::WholeKey);
        }
        let options = match self.number::<u32>("num.key.fields.for.partition")? {
            Some(0) => String::new(),
            Some(fields) => format!("-k1,{fields}"),
            None => self.text(OPTIONS, "").into(),
        };
        Ok(self.key_specs(&options, OPTIONS)?.map_or(Partitioner::Utf16, Partitioner::Fields))
    }

    pub fn map_input(self) -> Result<Option<(Fields, Vec<u8>)>, String> {
        const IGNORES_KEY: &str = "stream.map.input.ignoreKey";
        let is_plain = self.class(names::INPUT_FORMAT, &["TextInputFormat", "KeyValueTextInputFormat"])?
            == "TextInputFormat";
        if self.flag(IGNORES_KEY, is_plain)? != is_plain {
            return Err(format!("the setting {IGNORES_KEY} is not supported: a mapper reads whole lines"));
        }
        let mut separator = self.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator")?;
        separator.truncate(1);
        let joint = self.text("stream.map.input.field.separator", "\t").into();
        Ok((!is_plain).then_some((Fields { separator, in_key: 1 }, joint)))
    }

    /// The variables that `name` lists, with those of settings called `name.VARIABLE` over them.
    pub fn environment(self, name: &str) -> Result<BTreeMap<String, String>, String> {
        let listing = if self.0.contains_key(name) { name } else { "mapred.child.env" };
        let mut variables = BTreeMap::<String, String>::new();
        for entry in self.text(listing, "").split(',').filter(|entry| !entry.trim().is_empty()) {
            let (variable, value) =
                entry.split_once('=').filter(|(variable, _)| !variable.trim().is_empty()).ok_or_else(
                    || format!("{listing} has {entry:?}: give NAME=VALUE, or a value with commas by -cmdenv"),
                )?;
            variables.insert(variable.trim().into(), value.into());
        }
        let single = |(setting, value): (&String, &String)| {
            Some((setting.strip_prefix(name)?.strip_prefix('.')?.into(), value.clone()))
        };
        variables.extend(self.0.iter().filter_map(single));
        // Hadoop leaves these to a shell.
        match variables
            .iter()
            .find(|(_, value)| value.contains(['$', '"', '\'', '`']) || value.contains("{{"))
        {
            Some((variable, value)) => Err(format!(
                "{name} sets {variable}={value}, whose variables or quotes are not expanded: give the whole value"
            )),
            None => Ok(variables),
        }
    }

    pub fn compression(self) -> Result<Compression, String> {
        if !self.flag("mapreduce.output.fileoutputformat.compress", false)? {
            return Ok(Compression::None);
        }
        let known = ["DefaultCodec", "DeflateCodec", "GzipCodec"];
        let codec = self.class("mapreduce.output.fileoutputformat.compress.codec", &known)?;
        Ok(if codec == "GzipCodec" { Compression::Gzip } else { Compression::Deflate })
    }
}
