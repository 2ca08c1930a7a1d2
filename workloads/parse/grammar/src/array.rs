//! Arrays that lie either on the heap or in a mapped file.

use std::marker::PhantomData;
use std::ops::{Deref, Range};

use bytemuck::Pod;
use bytes::Bytes;

#[derive(Clone, Debug)]
pub struct Array<T> {
    /// Aligned for `T`, and a whole number of them.
    bytes: Bytes,
    items: PhantomData<T>,
}

struct Owner<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod> Array<T> {
    pub(crate) fn over(bytes: Bytes) -> Option<Self> {
        let fits = bytes.is_empty() || bytemuck::try_cast_slice::<u8, T>(&bytes).is_ok();
        fits.then_some(Self { bytes, items: PhantomData })
    }
}

impl<T: Pod + Send> From<Vec<T>> for Array<T> {
    fn from(items: Vec<T>) -> Self {
        Self { bytes: Bytes::from_owner(Owner(items)), items: PhantomData }
    }
}

impl<T: Pod + Send> FromIterator<T> for Array<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<T: Pod> Deref for Array<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // Only an empty array can be out of line.
        bytemuck::try_cast_slice(&self.bytes).unwrap_or_default()
    }
}

/// Lists, one after another.
#[derive(Clone, Debug)]
pub struct Lists<T> {
    /// Where each list starts among the items, and where the last ends.
    pub starts: Array<u32>,
    pub items: Array<T>,
}

impl<T: Pod> Lists<T> {
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn range(&self, list: usize) -> Range<usize> {
        self.starts[list] as usize..self.starts[list + 1] as usize
    }

    #[inline(always)]
    pub fn list(&self, list: usize) -> &[T] {
        &self.items[self.range(list)]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[T]> {
        (0..self.count()).map(|list| self.list(list))
    }
}

impl<T: Pod + Send> Lists<T> {
    /// Puts each item in the list that it names. The items come in the order of their lists.
    pub(crate) fn grouped(count: usize, keyed: impl IntoIterator<Item = (u32, T)>) -> Self {
        let (mut starts, mut items) = (Vec::with_capacity(count + 1), Vec::new());
        for (list, item) in keyed {
            starts.resize(list as usize + 1, items.len() as u32);
            items.push(item);
        }
        starts.resize(count + 1, items.len() as u32);
        Self { starts: starts.into(), items: items.into() }
    }
}

impl<T: Pod + Send, L: IntoIterator<Item = T>> FromIterator<L> for Lists<T> {
    fn from_iter<I: IntoIterator<Item = L>>(lists: I) -> Self {
        let (mut starts, mut items) = (vec![0], Vec::new());
        for list in lists {
            items.extend(list);
            starts.push(items.len() as u32);
        }
        Self { starts: starts.into(), items: items.into() }
    }
}
