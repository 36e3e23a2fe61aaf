//! Files in the user's cache folder that belong to one adapter and driver.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The file is a line with a checksum, then the contents. The checksum also covers the file's kind, version,
/// adapter and driver, so a file made for any other reads as damaged.
pub(super) struct Record {
    pub path: PathBuf,
    identity: u64,
}

impl Record {
    pub fn of(kind: &str, version: u32, info: &wgpu::AdapterInfo) -> Option<Self> {
        let wgpu::AdapterInfo { name, vendor, device, backend, driver, driver_info, .. } = info;
        Self::named(
            kind,
            &format!("{kind} {version} {name} {vendor} {device} {backend} {driver} {driver_info}"),
        )
    }

    pub fn named(kind: &str, identity: &str) -> Option<Self> {
        Some(Self::within(&dirs::cache_dir()?.join("sconce").join(kind), identity))
    }

    pub fn within(folder: &Path, identity: &str) -> Self {
        let identity = hash(0xcbf2_9ce4_8422_2325, identity.as_bytes());
        Self { path: folder.join(format!("{identity:016x}")), identity }
    }

    fn heading(&self, contents: &[u8]) -> String {
        format!("{:016x}\n", hash(self.identity, contents))
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(&self.path).ok()?;
        let contents = bytes.split_off(self.heading(&[]).len().min(bytes.len()));
        if bytes != self.heading(&contents).as_bytes() {
            tracing::info!("ignoring {}, which is damaged", self.path.display());
            return None;
        }
        Some(contents)
    }

    /// Other processes see the old file or the new one, never a part.
    pub fn write(&self, contents: &[u8]) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let unique = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?;
        let partial = self.path.with_extension(format!("{unique:016x}"));
        fs::write(&partial, [self.heading(contents).as_bytes(), contents].concat())
            .and_then(|()| fs::rename(&partial, &self.path))
            .inspect_err(|_| _ = fs::remove_file(&partial))
    }
}

/// FNV-1a. The standard library's hash may change with the compiler.
fn hash(seed: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(seed, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_and_foreign_files_are_ignored() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = ["one driver", "another"].map(|name| Record::within(folder.path(), name));
        assert_eq!(own.read(), None);
        own.write(b"old").unwrap();
        own.write(b"contents").unwrap();
        assert_eq!(own.read().unwrap(), b"contents");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

        let sound = fs::read(&own.path).unwrap();
        fs::write(&other.path, &sound).unwrap();
        assert_eq!(other.read(), None);
        for at in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &sound[..at]] {
                fs::write(&own.path, damaged).unwrap();
                assert_eq!(own.read(), None, "at byte {at}");
            }
        }
    }
}
