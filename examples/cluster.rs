//! Starts two workers in this process, and splits a model between them. On real machines, each is a process of its own.
//!
//! `cargo run --release --features cluster --example cluster -- model.gguf`

use sconce::{ClusterKey, Engine, EngineOptions, Event, Model, ModelOptions, Request, Worker, WorkerOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (variable, value) = sconce::CLUSTER_ENVIRONMENT;
    // SAFETY: the process has no other thread yet.
    #[allow(unsafe_code)]
    unsafe {
        std::env::set_var(variable, value)
    };

    let model =
        Model::open(std::env::args().nth(1).ok_or("usage: cluster MODEL")?, &ModelOptions::default())?;
    let key = ClusterKey::new("in real use, a long random secret");
    let cache = tempfile::tempdir()?;
    let mut worker = WorkerOptions::default();
    worker.port = 0;
    worker.key = key.clone();
    worker.cache = Some(cache.path().into());
    let workers = [Worker::start(worker.clone())?, Worker::start(worker)?];

    let mut options = EngineOptions::default();
    options.workers = workers.iter().map(|worker| worker.address().to_string()).collect();
    options.cluster_key = key;
    let mut engine = pollster::block_on(Engine::new(&model, &options))?;
    eprintln!("on {}", engine.device());

    let mut request = Request::new(model.tokenizer()?.encode("Once upon a time", &Default::default())?);
    request.max_tokens = Some(32);
    engine.submit(request)?;
    while !engine.is_idle() {
        for event in pollster::block_on(engine.step())? {
            match event {
                Event::Token { text, .. } => print!("{text}"),
                Event::Failed { error, .. } => return Err(error.into()),
                _ => {}
            }
        }
    }
    println!();
    Ok(())
}
