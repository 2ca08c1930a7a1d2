//! Every combination of the sources' rows, with the last source changing fastest.

use crate::Error;
use crate::source::{Format, Rows, Source};
use crate::spool::{Row, Spool};

enum Feed {
    Kept(Spool),
    /// It is read once, so it can be only among the sources that change slowest.
    Live(Rows),
}

/// Linked sources, which go in step and end with the shortest.
struct Group {
    feeds: Vec<Feed>,
    current: Row,
}

pub struct Product {
    groups: Vec<Group>,
    has_started: bool,
    has_ended: bool,
}

impl Product {
    /// With the columns' names. `needs_total` has even a pipe read to its end first.
    pub fn open(sources: Vec<Source<'_>>, format: &Format, needs_total: bool) -> Result<(Self, Row), Error> {
        let (mut groups, mut columns) = (Vec::<Group>::new(), Row::new());
        let is_alone = sources.len() == 1;
        for source in sources {
            let opened = source.open(format)?;
            // A short row must not shift the next source's columns.
            let width = if is_alone { 0 } else { opened.header.len() };
            let rows = opened.rows.map(move |row| {
                let mut row = row?;
                row.resize(row.len().max(width), Vec::new());
                Ok(row)
            });
            columns.extend(opened.header);
            let mut group = groups
                .pop_if(|_| source.is_linked)
                .unwrap_or(Group { feeds: Vec::new(), current: Row::new() });
            group.feeds.push(if opened.is_pipe && groups.is_empty() && !needs_total {
                Feed::Live(Box::new(rows))
            } else {
                Feed::Kept(Spool::new(rows)?)
            });
            groups.push(group);
        }
        // Beside others, an empty source is one empty argument.
        let is_empty = |feed: &&mut Feed| matches!(feed, Feed::Kept(spool) if spool.count() == 0);
        let feeds = Vec::from_iter(groups.iter_mut().flat_map(|group| &mut group.feeds));
        if !feeds.iter().all(is_empty) {
            for feed in feeds.into_iter().filter(is_empty) {
                *feed = Feed::Kept(Spool::new([Ok(vec![Vec::new()])].into_iter())?);
            }
        }
        Ok((Self { groups, has_started: false, has_ended: false }, columns))
    }

    /// None if a source is still being written.
    pub fn count(&self) -> Option<u64> {
        let count = |feed: &Feed| if let Feed::Kept(spool) = feed { Some(spool.count()) } else { None };
        self.groups
            .iter()
            .try_fold(1_u64, |total, group| total.checked_mul(group.feeds.iter().map(count).min()??))
    }

    /// Only for a product that has a count.
    pub fn rewind(&mut self) -> Result<(), Error> {
        (self.has_started, self.has_ended) = (false, false);
        self.groups.iter_mut().try_for_each(Group::rewind)
    }

    pub fn next(&mut self) -> Result<Option<Row>, Error> {
        self.has_ended = self.has_ended || !self.advance()?;
        Ok(match &mut self.groups[..] {
            _ if self.has_ended => None,
            [only] => Some(std::mem::take(&mut only.current)),
            groups => Some(groups.iter().flat_map(|group| &group.current).cloned().collect()),
        })
    }

    fn advance(&mut self) -> Result<bool, Error> {
        // The groups from this one on start again.
        let mut first = 0;
        if std::mem::replace(&mut self.has_started, true) {
            first = self.groups.len();
            while !self.groups[first - 1].advance()? {
                first -= 1;
                if first == 0 {
                    return Ok(false);
                }
            }
        }
        for group in &mut self.groups[first..] {
            group.rewind()?;
            if !group.advance()? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Group {
    fn advance(&mut self) -> Result<bool, Error> {
        self.current.clear();
        for feed in &mut self.feeds {
            let row = match feed {
                Feed::Kept(spool) => spool.next()?,
                Feed::Live(rows) => rows.next().transpose()?,
            };
            let Some(row) = row else { return Ok(false) };
            self.current.extend(row);
        }
        Ok(true)
    }

    fn rewind(&mut self) -> Result<(), Error> {
        self.feeds
            .iter_mut()
            .try_for_each(|feed| if let Feed::Kept(spool) = feed { spool.rewind() } else { Ok(()) })
    }
}
