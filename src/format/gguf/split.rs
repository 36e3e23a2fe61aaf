//! Models split into `NAME-00001-of-0000N.gguf` and so on. The first shard holds the metadata.

use super::header::Header;
use super::tensors;
use crate::error::{Result, ensure, error};
use crate::format::{Files, Scope, Tensor};

/// Where a shard's file name puts it.
pub(in crate::format) struct ShardName<'a> {
    pub stem: &'a str,
    /// From 1.
    number: u32,
    count: u32,
}

impl<'a> ShardName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let five_digits = |text: &str| text.parse().ok().filter(|_| text.len() == 5);
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        Some(Self { stem, number: five_digits(number)?, count: five_digits(count)? })
    }

    /// The first of `count` shards that take the place of the file `name`.
    #[cfg(not(target_family = "wasm"))]
    pub fn of_whole(name: &'a str, count: u32) -> Self {
        let stem = Self::parse(name).map_or(name.strip_suffix(".gguf").unwrap_or(name), |shard| shard.stem);
        Self { stem, number: 1, count }
    }

    pub fn sibling(&self, number: u32) -> String {
        format!("{}-{number:05}-of-{:05}.gguf", self.stem, self.count)
    }
}

/// Where a shard's own header puts it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Position {
    /// From 1.
    number: u32,
    count: u32,
    tensors_in_set: usize,
}

impl Position {
    /// `None` for a whole model. Merging shards leaves the keys behind, with a count of 0.
    pub fn of(header: &Header) -> Result<Option<Self>> {
        let metadata = &header.metadata;
        let Some(count @ 2..) = metadata.get::<u32>("split.count")? else { return Ok(None) };
        let number = metadata.require::<u32>("split.no")?.saturating_add(1);
        Ok(Some(Self { number, count, tensors_in_set: metadata.require("split.tensors.count")? }))
    }
}

/// Reads the set that the shard `name`, whose header gave `position`, belongs to: its first header, and all tensors.
pub(super) fn read_set(
    position: Position,
    name: &str,
    files: &dyn Files,
    scope: Scope,
) -> Result<(Header, Vec<Tensor>)> {
    let Position { number, count, tensors_in_set } = position;
    let label = files.label_of(name);
    let names = ShardName::parse(name).filter(|name| (name.number, name.count) == (number, count));
    let names = names.ok_or_else(|| {
        error!(
            InvalidModel,
            "{label}: this is shard {number} of {count}, but its name does not end in \
             `-{number:05}-of-{count:05}.gguf`. Restore the shards' names, and keep them in one folder"
        )
    })?;

    let mut first = None;
    let mut tensors = Vec::new();
    for number in 1..=if scope == Scope::Everything { count } else { 1 } {
        let name = names.sibling(number);
        let about_shard = |error: crate::Error| error.about(files.label_of(&name));
        let file = files.open(&name)?.ok_or_else(|| {
            about_shard(error!(
                InvalidModel,
                "shard {number} of {count} is missing, so the model is incomplete. \
                 Download it into the same folder"
            ))
        })?;
        let header = Header::read(file).map_err(about_shard)?;
        ensure!(
            Position::of(&header).map_err(about_shard)? == Some(Position { number, ..position }),
            InvalidModel,
            "{}: this is not shard {number} of the same set as {label}. Download all the shards again",
            files.label_of(&name)
        );
        if scope == Scope::Everything {
            tensors.extend(tensors::locate(&header).map_err(about_shard)?);
        }
        first.get_or_insert(header);
    }
    ensure!(
        scope == Scope::Vocabulary || tensors.len() == tensors_in_set,
        InvalidModel,
        "{label}: the shards hold {} tensors where they should hold {tensors_in_set}, so they are \
         corrupt or from different sets. Download them all again",
        tensors.len()
    );
    Ok((first.expect("a set has shards"), tensors))
}
