//! Images in prompts. A request holds their tiles, and the engine encodes each when its turn comes, if it is not in a
//! cached prefix.

pub(crate) mod encoder;
mod pacing;
mod prompt;

use std::collections::VecDeque;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub(super) use self::pacing::Encoding;
use crate::Result;
use crate::image::{Image, ImageId, Pixels};
use crate::model::{ImageLayout, Tower};

/// For the tiles of recent images, and their embeddings.
const RECENT_BYTES: usize = 128 << 20;

/// What a tower takes at once.
pub(crate) struct Tile {
    tower: Arc<Tower>,
    /// Its image, and its place among that one's tiles.
    id: (ImageId, usize),
    pixels: Pixels,
    rows: OnceLock<Rows>,
}

/// For each of a tile's tokens, as [`Embeddings`](crate::graph::Embeddings) has them.
pub(crate) struct Rows {
    pub embeddings: Vec<f32>,
    pub additions: Vec<f32>,
}

impl Tile {
    /// Once it is encoded.
    pub fn rows(&self) -> Option<&Rows> {
        self.rows.get()
    }

    pub fn tokens(&self) -> usize {
        self.tower.grid(self.pixels.size).area()
    }

    pub fn is_of(&self, tower: &Arc<Tower>) -> bool {
        Arc::ptr_eq(&self.tower, tower)
    }

    fn bytes(&self) -> usize {
        self.pixels.values.len() + 4 * self.tokens() * self.tower.width() * (1 + self.tower.additions())
    }
}

impl Hash for Tile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a tile of {} tokens", self.tokens())
    }
}

type Tiles = Arc<[Arc<Tile>]>;

/// A model's tower, and what it has seen lately.
pub(super) struct Vision {
    pub tower: Arc<Tower>,
    /// By cache scope and image. The latest is first.
    recent: Mutex<VecDeque<((u64, ImageId), Tiles)>>,
}

impl Vision {
    pub fn new(tower: Tower) -> Self {
        Self { tower: Arc::new(tower), recent: Mutex::default() }
    }

    /// A conversation sends its images again with every turn, so recent ones are neither decoded nor encoded again.
    fn tiles(&self, image: &Image, layout: &ImageLayout, scope: u64) -> Result<Tiles> {
        let key = (scope, image.id());
        let lock = || self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lock().iter().find(|(own, _)| *own == key).map(|(_, tiles)| tiles.clone());
        let tiles = match known {
            Some(tiles) => tiles,
            None => {
                let tile = |(index, pixels)| {
                    Arc::new(Tile {
                        tower: self.tower.clone(),
                        id: (image.id(), index),
                        pixels,
                        rows: OnceLock::new(),
                    })
                };
                self.tower.tiles(image.decode()?, layout).into_iter().enumerate().map(tile).collect()
            }
        };
        let mut recent = lock();
        recent.retain(|(own, _)| *own != key);
        let mut bytes = 0;
        recent.push_front((key, tiles.clone()));
        recent.retain(|(own, tiles)| {
            bytes += tiles.iter().map(|tile| tile.bytes()).sum::<usize>();
            bytes <= RECENT_BYTES || *own == key
        });
        Ok(tiles)
    }
}
