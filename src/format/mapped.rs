//! A file mapped into memory.
//!
//! Lending out `&[u8]` from a mapping is sound while nobody changes the file. Sconce opens models
//! read-only and downloads them under another name; that other programs leave a model alone while
//! it runs is the condition that every reader of mapped files sets.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::Mmap;

use super::storage::{Storage, slice};
use crate::Result;

pub(super) struct Mapped(Mmap);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only, and the file does not change (see above).
        unsafe { Mmap::map(file) }.map(Self)
    }
}

impl Storage for Mapped {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        slice(&self.0, range).map(Cow::Borrowed)
    }

    #[cfg(unix)]
    fn release(&self, range: Range<u64>) {
        // Linux maps this much around any page that is read.
        const AROUND: u64 = 64 << 10;
        let (start, end) =
            (range.start.saturating_sub(AROUND), range.end.saturating_add(AROUND).min(self.size()));
        if start >= end {
            return;
        }
        let (start, length) = (start as usize, (end - start) as usize);
        // SAFETY: the range lies within a shared, read-only file mapping, so the pages it touches hold
        // nothing but the file's bytes. Whoever reads them next, through an older borrow too, gets
        // the same bytes back from the file.
        let advised =
            unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, length) };
        if let Err(cause) = advised {
            tracing::debug!("mapped pages stay resident: {cause}");
        }
    }
}
