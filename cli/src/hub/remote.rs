//! A file on the hub, of which only as much is fetched as is read.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Error;
use sconce::Source;

use super::client::{self, Client, Failure};

/// What the first request asks for. Each further one doubles what is here.
pub const FIRST_BYTES: u64 = 1 << 16;
/// Far above any header or tokenizer.
const MOST_BYTES: u64 = 1 << 28;

#[derive(Clone)]
pub struct Remote {
    pub client: Client,
    pub url: String,
    pub size: u64,
    /// Read in its place, if the cache has all of it.
    pub copy: Option<PathBuf>,
    pub fetched: Arc<Mutex<Fetched>>,
}

#[derive(Default)]
pub struct Fetched {
    /// The file's first bytes.
    pub head: Vec<u8>,
    /// Why no more could be had. The library would word it as a failure of the disk.
    pub failure: Option<Error>,
}

impl Remote {
    pub fn fetched(&self) -> MutexGuard<'_, Fetched> {
        self.fetched.lock().expect("no reader panics")
    }

    /// One attempt to make `head` reach `end`.
    fn extend(&self, head: &mut Vec<u8>, end: u64) -> Result<(), Failure> {
        let response = self.client.get(&self.url, head.len() as u64, Some(end))?;
        let start = client::start_of(&response, head.len() as u64, self.size);
        let mut bytes = vec![];
        // A server that ignores the range is cut off here.
        let wanted = end - start.as_ref().unwrap_or(&0);
        let outcome = response.into_body().into_reader().take(wanted).read_to_end(&mut bytes);
        client::refuse_web_page(&bytes)?;
        let start = start? as usize;
        let before = head.len();
        head.extend(bytes.get(before - start..).unwrap_or_default());
        if head.len() as u64 == end {
            return Ok(());
        }
        let failure = if head.len() > before { Failure::AfterProgress } else { Failure::Passing };
        Err(failure(client::cut_off(outcome.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()))))
    }
}

impl Source for Remote {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        if let Some(path) = &self.copy {
            let mut file = File::open(path)?;
            return file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer));
        }
        let needed = offset + buffer.len() as u64;
        if needed > MOST_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let Fetched { head, failure } = &mut *self.fetched();
        if needed > head.len() as u64 {
            let end = needed.max(FIRST_BYTES).max(2 * head.len() as u64).min(self.size);
            if let Err(error) = client::retry(|| self.extend(head, end)) {
                *failure = Some(error);
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
        }
        buffer.copy_from_slice(&head[offset as usize..needed as usize]);
        Ok(())
    }
}
