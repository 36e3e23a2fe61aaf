//! Asks a model one question, and prints its answer as it comes.
//!
//! `cargo run --release --example chat -- model.gguf "Why is the sky blue?"`

use std::io::Write;

use sconce::{Chat, Engine, EngineOptions, Event, Message, Model, ModelOptions, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, question] = <[String; 3]>::try_from(Vec::from_iter(std::env::args()))
        .map_err(|_| "usage: chat MODEL QUESTION")?;
    let model = Model::open(path, &ModelOptions::default())?;
    let mut engine = pollster::block_on(Engine::new(&model, &EngineOptions::default()))?;

    let mut request = Request::chat(&model, &Chat::new(vec![Message::user(question)]))?;
    request.max_tokens = Some(64);
    let ticket = engine.submit(request)?;
    eprintln!("on {}, seed {}", engine.device(), ticket.seed);
    while !engine.is_idle() {
        for event in pollster::block_on(engine.step())? {
            match event {
                Event::Token { text, .. } => print!("{text}"),
                Event::Finished { .. } => println!(),
                Event::Failed { error, .. } => return Err(error.into()),
                _ => {}
            }
        }
        std::io::stdout().flush()?;
    }
    Ok(())
}
