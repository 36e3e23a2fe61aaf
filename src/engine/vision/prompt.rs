//! From a rendered prompt with images to its segments.

use std::sync::Arc;

use super::Tile;
use crate::engine::{Model, Segment};
use crate::error::{Result, error};
use crate::graph::Mask;
use crate::model::{Piece, Tower};
use crate::text::{Chat, PromptText};

impl Model {
    /// The tokens before the first embedding, and then the rest.
    pub(in crate::engine) fn with_images(
        &self,
        prompt: &PromptText,
        chat: &Chat,
    ) -> Result<(Vec<u32>, Vec<Segment>)> {
        let (vision, tokenizer) = (self.vision()?, self.tokenizer()?);
        let tower = &vision.tower;
        let layouts = prompt.images().iter().map(|(_, image)| tower.lay_out(image.size()));
        let layouts = layouts.collect::<Result<Vec<_>>>().map_err(|error| error.with_field("messages"))?;
        // Before any is decoded, which bounds the time and the memory.
        let rows = layouts.iter().map(|layout| layout.rows()).sum();
        let context = chat.context.unwrap_or(usize::MAX).min(self.context_length().saturating_mul(4));
        if rows >= context {
            let error = error!(
                ContextOverflow[Context, ImageTokens],
                "the images alone have {rows} tokens, which leaves no room in a context of {context}. Send fewer, raise \
                 the context, or allow each fewer tokens"
            );
            return Err(error.with_overflow(rows, context));
        }
        // Some vocabularies lack it, and it is never looked up for its meaning.
        let stand_in = tokenizer
            .id_of(tower.stand_in())
            .filter(|&id| (id as usize) < self.network().vocabulary)
            .unwrap_or(0);

        // Text is tokenized across the borders of a marker, as by a processor.
        let mut text = PromptText::default();
        let mut segments: Vec<Segment> = vec![];
        let end_text = |text: &mut PromptText, segments: &mut Vec<Segment>| -> Result<()> {
            let encode =
                if segments.is_empty() { PromptText::encode } else { PromptText::encode_without_bos };
            segments.push(Segment::tokens(encode(&std::mem::take(text), tokenizer, chat.context)?));
            Ok(())
        };
        let mut read = 0;
        for (number, ((marker, image), layout)) in (1..).zip(prompt.images().iter().zip(layouts)) {
            text.append(prompt, read..marker.start);
            read = marker.end;
            let tiles = vision.tiles(image, &layout, chat.cache_scope);
            let tiles =
                tiles.map_err(|error| error.about(format_args!("image {number}")).with_field("messages"))?;
            for piece in layout.pieces {
                match piece {
                    Piece::Text(more) => text.text.push_str(&more),
                    Piece::Rows { tile, rows } => {
                        end_text(&mut text, &mut segments)?;
                        segments.push(segment(tower, &tiles[tile], rows.start, vec![stand_in; rows.len()]));
                    }
                }
            }
        }
        text.append(prompt, read..prompt.text.len());
        end_text(&mut text, &mut segments)?;
        Ok((segments.remove(0).tokens, segments))
    }
}

/// A tile's embeddings from the `first` on, one for each of `tokens`.
fn segment(tower: &Tower, tile: &Arc<Tile>, first: usize, tokens: Vec<u32>) -> Segment {
    let width = tower.grid(tile.pixels.size).width;
    let position = |token: usize| [0, (token / width) as u32, (token % width) as u32];
    Segment {
        positions: tower.has_positions().then(|| (0..tokens.len()).map(position).collect()),
        tile: Some((tile.clone(), first)),
        mask: tower.mask(),
        is_whole: tower.mask() != Mask::Causal,
        ..Segment::tokens(tokens)
    }
}
