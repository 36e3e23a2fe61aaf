//! A model's file is damaged, or changes under a running engine.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use pollster::block_on;
use sconce::{DeviceChoice, Engine, ErrorKind, Event, Model, ModelOptions};
use tempfile::TempDir;

use crate::common::{Fixture, check_cases, engine, options};
use crate::{MATRIX, assert_error, open_after};

/// A copy of a fixture that was last written long ago, and an engine that runs it.
fn serving() -> (TempDir, PathBuf, Engine) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("served.gguf");
    fs::write(&path, fs::read(Fixture::named("qwen3").path.join("model.gguf")).unwrap()).unwrap();
    File::options().write(true).open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let engine = engine(&Model::open(&path, &ModelOptions::default()).unwrap(), DeviceChoice::Cpu, |_| ());
    (folder, path, engine)
}

fn first_step(engine: &mut Engine) -> sconce::Result<()> {
    engine.submit(Fixture::named("qwen3").cases[0].request())?;
    block_on(engine.step())?.into_iter().try_for_each(|event| match event {
        Event::Failed { error, .. } => Err(error),
        _ => Ok(()),
    })
}

#[test]
fn a_file_that_is_overwritten_or_cut_gives_no_token() {
    for divisor in [1, 2, usize::MAX] {
        let (_folder, path, mut engine) = serving();
        fs::write(&path, vec![0x3C; fs::read(&path).unwrap().len() / divisor]).unwrap();
        assert_error(first_step(&mut engine), ErrorKind::Io, &["served.gguf has changed"]);
    }
}

#[test]
fn a_file_that_is_replaced_or_removed_goes_on_serving() {
    let (folder, path, mut engine) = serving();
    fs::rename(&path, folder.path().join("old.gguf")).unwrap();
    fs::write(&path, "another model").unwrap();
    fs::remove_file(folder.path().join("old.gguf")).unwrap();
    check_cases(&Fixture::named("qwen3"), &mut engine, "from a file that has no name");
}

#[test]
fn a_hole_fails_the_load_and_rows_of_zeros_do_not() {
    let load = |start: usize| {
        let model =
            open_after(|parts| parts.tensors.get_mut(MATRIX).unwrap().1[start..][..30 * 168].fill(0))?;
        block_on(Engine::new(&model, &options(DeviceChoice::Cpu)))
    };
    load(2 * 168).unwrap();
    assert_error(load(2 * 168 + 80), ErrorKind::InvalidModel, &["hole", "zeros", MATRIX]);
}
