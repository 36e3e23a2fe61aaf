//! Pictures: from their files to pixels of the size that a model wants.

mod pixels;
mod resize;
#[cfg(test)]
mod tests;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io::Cursor;
use std::sync::{Arc, LazyLock};

use base64::alphabet;
use base64::engine::{DecodePaddingMode, Engine, GeneralPurpose, GeneralPurposeConfig};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};

pub(crate) use self::pixels::{Pixels, Size};
pub(crate) use self::resize::Filter;
use crate::error::{Error, Result, ensure, error};

const FORMATS: &str = "PNG, JPEG, WebP, GIF or BMP";
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A picture, as its file has it. It is decoded when a [`Request`](crate::Request::chat) needs it. Cloning it is cheap.
#[derive(Clone)]
pub struct Image {
    bytes: Arc<[u8]>,
    format: ImageFormat,
    size: Size,
    id: ImageId,
}

/// Stands for a file's bytes. At 128 bits under a secret key, two never collide.
pub(crate) type ImageId = [u64; 2];

impl Image {
    /// More pixels than this are refused, before any is decoded.
    pub const MOST_PIXELS: u64 = 200_000_000;

    /// Takes the content of a PNG, JPEG, WebP, GIF or BMP file, and checks its header. Of an animation, the first frame counts.
    pub fn new(bytes: impl Into<Arc<[u8]>>) -> Result<Self> {
        static KEYS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        let bytes = bytes.into();
        let format = format_of(&bytes)?;
        let (decoder, orientation) = open(&bytes, format)?;
        let (mut width, mut height) = decoder.dimensions();
        drop(decoder);
        ensure!(
            (1..=Self::MOST_PIXELS).contains(&(u64::from(width) * u64::from(height))),
            InvalidRequest,
            "the image has {width} x {height} pixels, and Sconce takes 1 to {} million. Scale it down",
            Self::MOST_PIXELS / 1_000_000
        );
        // The decoder would make up the rest.
        if format == ImageFormat::Jpeg && is_cut_short(&bytes) {
            return Err(damaged("it is cut short"));
        }
        use Orientation::*;
        if matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH) {
            (width, height) = (height, width);
        }
        let size = Size { width: width as usize, height: height as usize };
        Ok(Self { id: KEYS.each_ref().map(|key| key.hash_one(&bytes)), bytes, format, size })
    }

    /// The same from Base64, which may be a `data:` URL.
    pub fn from_base64(text: &str) -> Result<Self> {
        let text = text
            .split_once(";base64,")
            .filter(|(start, _)| start.starts_with("data:"))
            .map_or(text, |(_, data)| data);
        let letters: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        let bytes = BASE64.decode(letters).map_err(|cause| {
            error!(
                InvalidRequest,
                "the image is not in Base64 ({cause}). Send its file as data:image/png;base64,…"
            )
        })?;
        Self::new(bytes)
    }

    /// Its file as a `data:` URL.
    pub fn to_data_url(&self) -> String {
        format!("data:{};base64,{}", self.format.to_mime_type(), BASE64.encode(&self.bytes))
    }

    /// In pixels, when it stands upright.
    pub fn width(&self) -> usize {
        self.size.width
    }

    /// Likewise.
    pub fn height(&self) -> usize {
        self.size.height
    }

    pub(crate) fn size(&self) -> Size {
        self.size
    }

    pub(crate) fn id(&self) -> ImageId {
        self.id
    }

    /// Upright, and on white where it is transparent, as in transformers.
    pub(crate) fn decode(&self) -> Result<Pixels> {
        let (decoder, orientation) = open(&self.bytes, self.format)?;
        let mut decoded = DynamicImage::from_decoder(decoder).map_err(damaged)?;
        decoded.apply_orientation(orientation);
        let values = if decoded.color().has_alpha() {
            let on_white = |&[red, green, blue, alpha]: &[u8; 4]| {
                let alpha = u32::from(alpha);
                [red, green, blue]
                    .map(|own| ((u32::from(own) * alpha + 255 * (255 - alpha) + 127) / 255) as u8)
            };
            decoded.into_rgba8().as_chunks().0.iter().flat_map(on_white).collect()
        } else {
            decoded.into_rgb8().into_raw()
        };
        Ok(Pixels { size: self.size, values })
    }
}

fn format_of(bytes: &[u8]) -> Result<ImageFormat> {
    let name = match image::guess_format(bytes) {
        Ok(format) if format.reading_enabled() && format != ImageFormat::Avif => return Ok(format),
        Ok(format) => format!("{format:?}").to_uppercase(),
        Err(_) if matches!(bytes.get(4..11), Some(b"ftyphei" | b"ftyphev" | b"ftypmif" | b"ftypmsf")) => {
            "HEIC".into()
        }
        Err(_) => return Err(error!(InvalidRequest, "this is no image that Sconce knows. Send {FORMATS}")),
    };
    Err(error!(InvalidRequest, "the image is {name}, which Sconce does not read. Save it as {FORMATS}"))
}

fn open(bytes: &[u8], format: ImageFormat) -> Result<(impl ImageDecoder, Orientation)> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    // The count of pixels is the limit. This bounds what else a file may claim, such as a profile.
    let mut limits = Limits::default();
    limits.max_alloc = Some(8 * Image::MOST_PIXELS);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let orientation = decoder.orientation().map_err(damaged)?;
    Ok((decoder, orientation))
}

fn damaged(cause: impl fmt::Display) -> Error {
    error!(InvalidRequest, "the image is damaged ({}). Save or download it again", cause.to_string().trim())
}

/// Whether a JPEG file has no end after its first scan. The segments before that may hold a whole thumbnail.
fn is_cut_short(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    const END: [u8; 2] = [0xFF, 0xD9];
    let mut rest = &bytes[2..];
    while let &[0xFF, marker @ 0..=0xFE, high, low, ..] = rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).rev().any(|pair| pair == END)
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Image {}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} x {}", self.format, self.size.width, self.size.height)
    }
}
