//! Workers whose devices are faulty, slow or hung, and engines that misbehave. cli/tests/cluster has the sound ones.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pollster::block_on;
use serde_json::Value;

use super::payloads::VERSION;
use super::worker::Opener;
use super::{Worker, WorkerOptions, connect};
use crate::backend::suite::tests::adapter;
use crate::backend::wgpu::{Gpu, Restrictions};
use crate::backend::{Counters, Device, Pending, Stage, Ticket, Workers};
use crate::graph::{Batch, Capacity, Place, Plan, Span, Store, Subgraph, ValueId};
use crate::{
    DeviceChoice, Engine, EngineOptions, Event, Model, ModelOptions, Request, Result, random, verify,
};

/// A device with something to do before each submission.
struct Meddled<T: ?Sized>(Box<T>, Arc<dyn Fn() + Send + Sync>);

impl Device for Meddled<dyn Device> {
    fn name(&self) -> String {
        self.0.name()
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        Box::pin(async { Ok(Box::new(Meddled(self.0.load(plan).await?, self.1.clone())) as Box<dyn Stage>) })
    }

    fn bandwidth(&self) -> Pending<'_, f64> {
        self.0.bandwidth()
    }
}

impl Stage for Meddled<dyn Stage> {
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Result<Ticket> {
        if !subgraph.continues {
            self.1();
        }
        self.0.submit(batch, inputs, subgraph)
    }

    fn finish(&mut self, ticket: Ticket) -> Pending<'_, Vec<Vec<f32>>> {
        self.0.finish(ticket)
    }

    fn save(&mut self, place: Place) -> Pending<'_, Vec<u8>> {
        self.0.save(place)
    }

    fn restore<'a>(&'a mut self, place: Place, saved: &'a [u8]) -> Pending<'a, ()> {
        self.0.restore(place, saved)
    }

    fn counters(&self) -> Counters {
        self.0.counters()
    }

    fn kernels(&self, batch: &Batch, node: usize) -> Vec<String> {
        self.0.kernels(batch, node)
    }
}

fn meddling(choice: DeviceChoice, meddle: impl Fn() + Send + Sync + 'static) -> Opener {
    let meddle: Arc<dyn Fn() + Send + Sync> = Arc::new(meddle);
    Box::new(move |_| Ok(Box::new(Meddled(block_on(choice.open(Some(1)))?, meddle.clone()))))
}

fn sound() -> Opener {
    meddling(DeviceChoice::Cpu, || {})
}

struct Cluster {
    workers: Vec<Worker>,
    _cache: tempfile::TempDir,
}

impl Cluster {
    fn of(devices: impl IntoIterator<Item = Opener>) -> Self {
        Self::with(devices, VERSION, Duration::from_secs(600))
    }

    fn with(devices: impl IntoIterator<Item = Opener>, version: &'static str, patience: Duration) -> Self {
        let cache = tempfile::tempdir().unwrap();
        let options =
            WorkerOptions { port: 0, cache: Some(cache.path().into()), patience, ..WorkerOptions::default() };
        let start = |open| Worker::start_with(options.clone(), open, version).unwrap();
        Self { workers: devices.into_iter().map(start).collect(), _cache: cache }
    }

    /// With equal shares.
    fn options(&self) -> EngineOptions {
        let workers: Vec<_> = self.workers.iter().map(|worker| worker.address().to_string()).collect();
        EngineOptions {
            device: DeviceChoice::Cpu,
            tensor_split: vec![1.0; workers.len()],
            workers,
            ..EngineOptions::default()
        }
    }
}

/// A tiny model, and prompts with transformers' greedy tokens.
fn fixture(name: &str) -> (Model, Vec<(Request, Vec<u32>)>) {
    let path = format!("{}/tests/fixtures/models/{name}", env!("CARGO_MANIFEST_DIR"));
    let answers: Value =
        serde_json::from_slice(&std::fs::read(format!("{path}/answers.json")).unwrap()).unwrap();
    let case = |case: &Value| {
        let [prompt, tokens] =
            ["prompt", "tokens"].map(|key| serde_json::from_value::<Vec<u32>>(case[key].clone()).unwrap());
        let mut request = Request::new(prompt);
        request.max_tokens = Some(tokens.len());
        request.ignore_eos = true;
        request.sampling.temperature = 0.0;
        (request, tokens)
    };
    let model = Model::open(format!("{path}/folder"), &ModelOptions::default()).unwrap();
    (model, answers["cases"].as_array().unwrap().iter().map(case).collect())
}

/// Runs all the cases at once.
#[track_caller]
fn check(engine: &mut Engine, cases: &[(Request, Vec<u32>)]) {
    let ids: Vec<_> = cases.iter().map(|(request, _)| engine.submit(request.clone()).unwrap().id).collect();
    let mut replies = vec![vec![]; cases.len()];
    while !engine.is_idle() {
        for event in block_on(engine.step()).unwrap() {
            if let Event::Token { request, token, .. } = event {
                replies[ids.iter().position(|&id| id == request).expect("not cancelled")].push(token);
            }
        }
    }
    assert!(replies.iter().eq(cases.iter().map(|(_, tokens)| tokens)), "{replies:?}");
}

fn has_gpu() -> bool {
    adapter(block_on(Gpu::open(0, Restrictions::default()))).is_some()
}

/// The test runs again as the faulty worker's process, which lives until its standard input closes.
#[test]
fn a_wrong_softmax_on_one_worker_is_replaced_or_named() {
    const ROLE: &str = "SCONCE_TEST_FAULTY_WORKER";
    if std::env::var_os(ROLE).is_some() {
        let planted = Some(("exp(scores[index] - updated.x)", "exp2(scores[index] - updated.x)"));
        let open: Opener = Box::new(move |_| {
            Ok(Box::new(block_on(Gpu::open(0, Restrictions { planted, ..Restrictions::default() }))?))
        });
        let cluster = Cluster::of([open]);
        eprintln!("listening on {}", cluster.workers[0].address());
        return drop(std::io::stdin().read(&mut [0]));
    }
    if !has_gpu() {
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["a_wrong_softmax_on_one_worker", "--nocapture"]).env(ROLE, "");
    let mut faulty =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(faulty.stderr.take().unwrap()).lines().map(|line| line.unwrap());
    let address = log.find_map(|line| Some(line.strip_prefix("listening on ")?.to_owned())).unwrap();

    let cluster = Cluster::of([sound(), sound()]);
    let (model, cases) = fixture("mistral");
    let mut options = EngineOptions { tensor_split: vec![1.0; 3], ..cluster.options() };
    options.workers.insert(1, address.clone());
    let faults = block_on(verify(&model, &options, 0)).unwrap().faults;
    let words = ["layer 1, attention", "device: gpu", &address];
    assert!(faults.len() == 1 && words.iter().all(|word| faults[0].contains(word)), "{faults:?}");

    let mut engine = block_on(Engine::new(&model, &options)).unwrap();
    assert!(
        !engine.device().contains("gpu") && engine.device().contains(&format!("{address} for layers 1 to 1")),
        "{}",
        engine.device()
    );
    check(&mut engine, &cases);
    drop((engine, faulty.stdin.take()));
    assert!(faulty.wait().unwrap().success());
}

#[test]
fn random_delays_change_no_token() {
    if !has_gpu() {
        return;
    }
    let delayed = |choice| {
        let drawn = AtomicU64::new(0);
        meddling(choice, move || {
            std::thread::sleep(Duration::from_micros(random::draw(5, drawn.fetch_add(1, SeqCst)) % 2000))
        })
    };
    let cluster = Cluster::of([DeviceChoice::Cpu, DeviceChoice::Gpu(0), DeviceChoice::Cpu].map(delayed));
    let (model, cases) = fixture("qwen3_5");
    for (batch_tokens, pool_tokens) in [(4, None), (512, Some(128))] {
        // The last share is this process's. The small pool makes requests pause.
        let tensor_split = vec![1.0; 4];
        let options = EngineOptions {
            batch_tokens,
            pool_tokens,
            context: Some(128),
            sequences: 4,
            tensor_split,
            ..cluster.options()
        };
        let mut engine = block_on(Engine::new(&model, &options)).unwrap();
        let doomed: Vec<_> =
            cases.iter().map(|(request, _)| engine.submit(request.clone()).unwrap().id).collect();
        block_on(engine.step()).unwrap();
        doomed.into_iter().for_each(|request| engine.cancel(request));
        check(&mut engine, &cases);
        check(&mut engine, &cases);
        assert_eq!(engine.stats().pages_in_use, 0);
    }
}

#[test]
fn prompts_and_parallel_requests_keep_both_stages_busy() {
    let working = Arc::new(AtomicUsize::new(0));
    let overlaps = Arc::new(AtomicUsize::new(0));
    let slow = || {
        let working = working.clone();
        let overlaps = overlaps.clone();
        meddling(DeviceChoice::Cpu, move || {
            overlaps.fetch_add(working.fetch_add(1, SeqCst), SeqCst);
            std::thread::sleep(Duration::from_millis(50));
            working.fetch_sub(1, SeqCst);
        })
    };
    let cluster = Cluster::of([slow(), slow()]);
    let (model, cases) = fixture("llama3");
    let mut engine =
        block_on(Engine::new(&model, &EngineOptions { sequences: 2, ..cluster.options() })).unwrap();
    overlaps.store(0, SeqCst);
    check(&mut engine, &cases[..1]);
    assert_eq!(overlaps.swap(0, SeqCst), 0, "one reply has one token at a time");
    check(&mut engine, &cases[3..]);
    assert!(overlaps.swap(0, SeqCst) > 0, "a prompt of 75 tokens is two micro-batches");
    check(&mut engine, &[cases[0].clone(), cases[0].clone()]);
    assert!(overlaps.load(SeqCst) >= cases[0].1.len() / 2, "two replies take turns");
}

#[test]
fn a_hung_device_is_named_and_its_worker_serves_again() {
    let hangs = Arc::new(AtomicBool::new(false));
    let own = hangs.clone();
    let hang = move || {
        while own.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    let cluster =
        Cluster::with([meddling(DeviceChoice::Cpu, hang), sound()], VERSION, Duration::from_secs(2));
    let (model, cases) = fixture("llama3");
    let mut engine = block_on(Engine::new(&model, &cluster.options())).unwrap();
    hangs.store(true, SeqCst);
    engine.submit(cases[0].0.clone()).unwrap();
    let message = block_on(engine.step()).unwrap_err().to_string();
    assert!(
        message.starts_with(&format!(
            "worker {}: its device has finished nothing",
            cluster.workers[0].address()
        )),
        "{message}"
    );
    hangs.store(false, SeqCst);
    drop(engine);
    check(&mut block_on(Engine::new(&model, &cluster.options())).unwrap(), &cases);
}

#[test]
fn another_version_is_refused_by_name() {
    let cluster = Cluster::with([sound()], "sconce 9.9.9 (protocol 7)", Duration::MAX);
    let message = block_on(Engine::new(&fixture("llama3").0, &cluster.options())).err().unwrap().to_string();
    assert!(
        message.contains("sconce 9.9.9 (protocol 7) cannot work with") && message.contains(VERSION),
        "{message}"
    );
}

#[test]
fn sizes_out_of_bounds_are_refused_and_the_worker_stays_up() {
    struct Attempt {
        batch: Batch,
        inputs: Vec<Vec<f32>>,
        subgraph: Subgraph,
    }
    let cluster = Cluster::of([sound()]);
    let (model, _) = fixture("llama3");
    let capacity =
        Capacity { tokens: 4, outputs: 1, sequences: 1, context: 64, pool: 64, ..Capacity::default() };
    let graph = model.network().graph.clone().layers(1..3).fused();
    let load = |capacity| {
        let names = &cluster.options().workers;
        let workers = Workers { names, key: None, skip_missing: false, self_test: false };
        let device = connect(model.description(), &workers).unwrap().remove(0).unwrap();
        block_on(device.load(Plan::new(graph.clone(), capacity)))
    };
    let attempt = |spoil: fn(&mut Attempt)| {
        let span = Span { rows: 0..2, pages: vec![vec![1]], ..Span::default() };
        let batch = Batch { tokens: vec![1, 2], spans: vec![span], outputs: vec![1], ..Batch::default() };
        let mut it = Attempt { batch, inputs: vec![vec![0.5; 2 * 64]], subgraph: graph.whole() };
        spoil(&mut it);
        let mut stage = load(capacity).unwrap();
        block_on(stage.run(&it.batch, &it.inputs, &it.subgraph)).map(drop)
    };
    let spoilers: [fn(&mut Attempt); 17] = [
        |it| it.batch.tokens.clear(),
        |it| it.batch.tokens[1] = 163,
        |it| it.batch.outputs[0] = 2,
        |it| it.batch.outputs.push(0),
        |it| it.batch.spans.clear(),
        |it| it.batch.spans[0].rows.end = usize::MAX,
        |it| it.batch.spans[0].start = usize::MAX,
        |it| it.batch.spans[0].start = 31,
        |it| it.batch.spans[0].slot = 1,
        |it| it.batch.spans[0].pages[0][0] = 2,
        |it| it.batch.spans[0].pages.clear(),
        |it| it.inputs[0].push(0.0),
        |it| it.batch.spans[0].source = Some(1),
        |it| it.subgraph.nodes.push(it.subgraph.nodes.len()),
        |it| _ = it.subgraph.nodes.remove(0),
        |it| it.subgraph.continues = true,
        |it| it.subgraph.read[0] = ValueId(usize::MAX),
    ];
    let mut stage = load(capacity).unwrap();
    let page = |index| Place { store: Store::Pages(0), index };
    let others = [
        block_on(stage.save(page(2))).map(drop),
        block_on(stage.restore(page(0), &[0; 7])),
        load(Capacity { tokens: 1 << 20, ..capacity }).map(drop),
    ];
    for (index, outcome) in spoilers.map(attempt).into_iter().chain(others).enumerate() {
        assert!(
            outcome.as_ref().is_err_and(|error| error.to_string().contains("it refuses a message")),
            "{index}: {outcome:?}"
        );
    }
    attempt(|_| {}).unwrap();
}
