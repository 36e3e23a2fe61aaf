//! Against Pillow and torchvision, by way of tests/oracle/image_fixtures.py.

use std::fs;

use super::*;

fn file(name: &str) -> Vec<u8> {
    fs::read(format!("{}/tests/fixtures/images/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn pixels(name: &str) -> Pixels {
    Image::new(file(name)).unwrap().decode().unwrap()
}

#[test]
fn files_as_people_save_them_give_pillows_pixels() {
    // Decoders of lossy formats may round and interpolate colour differently.
    let lossy = ["jpg", "turned.jpg", "progressive.jpg", "grey.jpg", "cmyk.jpg", "lossy.webp"]
        .map(|name| (name, 1.0));
    let exact = ["alpha.png", "palette.png", "grey.png", "deep.png", "turned.png", "webp", "gif", "bmp"]
        .map(|name| (name, 0.0));
    for (ending, tolerance) in lossy.into_iter().chain(exact) {
        let [actual, expected] =
            ["", ".seen.png"].map(|more| pixels(&format!("saved/picture.{ending}{more}")));
        assert_eq!(actual.size, expected.size, "{ending}");
        let error: f64 =
            actual.values.iter().zip(&expected.values).map(|(a, b)| f64::from(a.abs_diff(*b))).sum();
        let mean = error / actual.values.len() as f64;
        assert!(mean <= tolerance, "{ending} is off by {mean}");
    }
}

#[test]
fn resizing_gives_torchvisions_bytes() {
    for filter in [Filter::Bilinear, Filter::Bicubic, Filter::Lanczos] {
        for change in ["smaller", "mixed"] {
            let expected = pixels(&format!("resized/{}_{change}.png", format!("{filter:?}").to_lowercase()));
            assert!(
                pixels("wide.png").resized(expected.size, filter).values == expected.values,
                "{filter:?}, {change}"
            );
        }
    }
}

#[test]
fn what_is_no_whole_image_is_refused_with_its_cause() {
    let refusal =
        |bytes: &[u8]| Image::new(bytes).and_then(|image| image.decode().map(drop)).unwrap_err().to_string();
    for ending in ["jpg", "progressive.jpg", "alpha.png", "webp", "lossy.webp", "gif", "bmp"] {
        let whole = file(&format!("saved/picture.{ending}"));
        for kept in [24, whole.len() * 3 / 4] {
            assert!(refusal(&whole[..kept]).contains("damaged"), "{ending} cut to {kept}");
        }
    }
    assert!(refusal(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic").contains("HEIC"));
    assert!(refusal(b"II*\0\x08\0\0\0").contains("TIFF"));
    assert!(refusal(b"<svg/>").contains("PNG, JPEG"));
    assert!(refusal(b"").contains("no image"));
    let mut huge = file("saved/picture.gif");
    huge[6..10].copy_from_slice(&[0x20, 0x4E, 0x20, 0x4E]);
    assert!(refusal(&huge).contains("20000 x 20000 pixels"));
}

#[test]
fn base64_may_be_a_url_in_lines_without_padding() {
    let image = Image::new(file("wide.png")).unwrap();
    let url = image.to_data_url();
    let (start, rest) = url.trim_end_matches('=').split_once(',').unwrap().1.split_at(76);
    assert!(url.starts_with("data:image/png;base64,"));
    assert_eq!(Image::from_base64(&url).unwrap(), image);
    assert_eq!(Image::from_base64(&format!("{start}\r\n{rest}")).unwrap(), image);
    assert!(Image::from_base64("not: this").unwrap_err().to_string().contains("Base64"));
}
