//! A long array kept in chunks, so that a node reads only the part that it works on.

use std::mem::take;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::chunk::{read_value, write_value};
use crate::codec::{self, Format};
use crate::{ChunkRef, ChunkSink, ChunkSource, DataError};

const PAGE_BYTES: usize = 256 << 10;
/// Tables travel in messages, which this keeps under a mebibyte.
const MAX_PAGES: usize = 16_384;

const MAX_PAGE_ROWS: u32 = 8192;

pub trait Row: Serialize + DeserializeOwned {
    const PAGE_NAME: &'static str;
    const PAGE_VERSION: u8 = 1;
}

impl<T: Row> Format for Vec<T> {
    const NAME: &'static str = T::PAGE_NAME;
    const VERSION: u8 = T::PAGE_VERSION;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "(u32, Vec<Page>)")]
pub struct Table {
    pub len: u32,
    pub pages: Vec<Page>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Page {
    pub first_row: u32,
    pub chunk: ChunkRef,
}

impl Table {
    pub fn write<T: Row>(
        sink: &mut dyn ChunkSink,
        rows: impl IntoIterator<Item = T>,
    ) -> Result<Self, DataError> {
        let mut table = TableWriter::default();
        rows.into_iter().try_for_each(|row| table.push(sink, row))?;
        table.finish(sink)
    }

    /// Every row at once.
    pub fn read<T: Row>(&self, source: &mut dyn ChunkSource) -> Result<Vec<T>, DataError> {
        let mut rows = Vec::new();
        for page in &self.pages {
            rows.extend(page.read::<T>(source)?);
        }
        Ok(rows)
    }

    pub fn page_of(&self, row: u32) -> Option<Page> {
        let after = self.pages.partition_point(|page| page.first_row <= row);
        self.pages.get(after.checked_sub(1)?).copied()
    }

    pub fn rows_of(&self, page: Page) -> usize {
        let next = self.pages.get(self.pages.partition_point(|other| other.first_row <= page.first_row));
        next.map_or(self.len, |next| next.first_row).saturating_sub(page.first_row) as usize
    }
}

impl TryFrom<(u32, Vec<Page>)> for Table {
    type Error = &'static str;

    fn try_from((len, pages): (u32, Vec<Page>)) -> Result<Self, Self::Error> {
        let bounds = Vec::from_iter(pages.iter().map(|page| page.first_row).chain([len]));
        let is_page = |pair: &[u32]| pair[0] < pair[1] && pair[1] - pair[0] <= MAX_PAGE_ROWS;
        let is_sound = bounds[0] == 0 && pages.len() <= MAX_PAGES && bounds.windows(2).all(is_page);
        is_sound.then_some(Self { len, pages }).ok_or("a table's pages cannot hold its rows")
    }
}

impl Page {
    pub fn read<T: Row>(&self, source: &mut dyn ChunkSource) -> Result<Vec<T>, DataError> {
        read_value(source, self.chunk.id)
    }
}

pub struct TableWriter<T> {
    table: Table,
    rows: Vec<T>,
    row_bytes: usize,
}

impl<T> Default for TableWriter<T> {
    fn default() -> Self {
        Self { table: Table::default(), rows: Vec::new(), row_bytes: 0 }
    }
}

impl<T: Row> TableWriter<T> {
    pub fn push(&mut self, sink: &mut dyn ChunkSink, row: T) -> Result<(), DataError> {
        self.row_bytes += codec::encoded_len(&row);
        self.rows.push(row);
        let is_full = self.row_bytes >= PAGE_BYTES || self.rows.len() == MAX_PAGE_ROWS as usize;
        if is_full { self.end_page(sink) } else { Ok(()) }
    }

    pub fn finish(mut self, sink: &mut dyn ChunkSink) -> Result<Table, DataError> {
        if !self.rows.is_empty() {
            self.end_page(sink)?;
        }
        Ok(self.table)
    }

    fn end_page(&mut self, sink: &mut dyn ChunkSink) -> Result<(), DataError> {
        if self.table.pages.len() == MAX_PAGES {
            let limit = self.table.len;
            return Err(DataError::Invalid(format!(
                "a stage has over {limit} tasks: submit the input in parts"
            )));
        }
        let rows = take(&mut self.rows);
        self.table.pages.push(Page { first_row: self.table.len, chunk: write_value(sink, &rows)? });
        self.table.len += rows.len() as u32;
        self.row_bytes = 0;
        Ok(())
    }
}
