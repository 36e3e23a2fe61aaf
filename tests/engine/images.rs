//! Tiny models that see, against transformers. `tests/oracle/vision_fixtures.py` makes them.

use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;

use sconce::{
    Chat, Conversion, DeviceChoice, Engine, Image, Message, Model, ModelOptions, Projector, QuantizeOptions,
    Request, Target,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::common::{Case, Fixture, Replies, engine, fixture_path, on_every_device, options, run, run_all};

const TOLERANCE: f32 = 0.02;
const TOWERS: [&str; 8] =
    ["gemma3", "gemma4", "gemma4_small", "idefics3", "mistral3", "qwen3_5", "qwen3_vl", "qwen3_vl_moe"];

on_every_device!(every_tower_gives_transformers_answers);

#[derive(Deserialize)]
struct Tower {
    #[serde(skip)]
    path: PathBuf,
    cases: Vec<Question>,
}

#[derive(Deserialize)]
struct Question {
    messages: Vec<Value>,
    #[serde(flatten)]
    answer: Case,
}

fn picture(name: &str) -> Image {
    Image::new(fs::read(fixture_path("images").join(name)).unwrap()).unwrap()
}

impl Tower {
    fn named(name: &str) -> Self {
        let path = fixture_path("towers").join(name);
        Self {
            cases: serde_json::from_slice::<Self>(&fs::read(path.join("answers.json")).unwrap())
                .unwrap()
                .cases,
            path,
        }
    }

    fn folder(&self) -> Model {
        Model::open(self.path.join("folder"), &ModelOptions::default()).unwrap()
    }

    #[track_caller]
    fn check(&self, model: &Model, engine: &mut Engine, setting: &str) {
        let replies = run_all(engine, self.cases.iter().map(|question| question.request(model)));
        for (question, reply) in self.cases.iter().zip(&replies) {
            question.answer.check(reply, TOLERANCE, &format!("{}, {setting}", self.path.display()));
        }
    }
}

impl Question {
    fn request(&self, model: &Model) -> Request {
        let mut messages = self.messages.clone();
        for part in messages.iter_mut().flat_map(|message| message["content"].as_array_mut().unwrap()) {
            if let Some(name) = part["name"].as_str() {
                *part = json!({ "type": "image_url", "image_url": picture(name).to_data_url() });
            }
        }
        let request =
            Request::chat(model, &Chat::from_json(&json!({ "messages": messages })).unwrap()).unwrap();
        assert_eq!(request.prompt_tokens().len(), self.answer.prompt.len());
        self.answer.greedy(request)
    }
}

fn ask(model: &Model, messages: &[Message]) -> sconce::Result<Request> {
    let mut request = Request::chat(model, &Chat::new(messages.to_vec()))?;
    (request.max_tokens, request.ignore_eos, request.sampling.temperature) = (Some(4), true, 0.0);
    Ok(request)
}

fn showing(name: &str) -> Message {
    Message::user("what").with_image(picture(name))
}

fn every_tower_gives_transformers_answers(device: DeviceChoice) {
    assert_eq!(fs::read_dir(fixture_path("towers")).unwrap().count(), TOWERS.len());
    for tower in TOWERS.map(Tower::named) {
        let model = tower.folder();
        tower.check(&model, &mut engine(&model, device, |options| options.sequences = 3), "folder");
    }
}

#[test]
fn so_do_our_projector_files_and_llama_cpps() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("model.gguf");
    for name in TOWERS {
        let mut tower = Tower::named(name);
        let go_on = |_, _| ControlFlow::Continue(());
        let target = QuantizeOptions::new(Target::Mix("F16".parse().unwrap()));
        Conversion::plan(tower.path.join("folder"), &target, &go_on).unwrap().write(&file, &go_on).unwrap();
        let ours = Model::open(&file, &ModelOptions::default()).unwrap();
        tower.check(&ours, &mut engine(&ours, DeviceChoice::Cpu, |_| {}), "ours");

        if name == "gemma4_small" {
            // Their file does not say that its images are causal. Only a released model's width tells.
            continue;
        }
        let mut options = ModelOptions::default();
        options.projector = Projector::File(tower.path.join("mmproj.gguf"));
        // Their files leave out how large a processor makes an image.
        options.image_tokens = (name == "gemma4").then_some(70).or(name.starts_with("qwen").then_some(40));
        let theirs = Model::open(&file, &options).unwrap();
        if name.starts_with("qwen") {
            // Nor do they say how small, so only the large picture comes out as from the folder.
            tower.cases = vec![tower.cases.swap_remove(1)];
        }
        tower.check(&theirs, &mut engine(&theirs, DeviceChoice::Cpu, |_| {}), "theirs");
    }
}

#[test]
fn small_steps_change_no_answer() {
    for tower in TOWERS.map(Tower::named) {
        let model = tower.folder();
        let mut engine =
            engine(&model, DeviceChoice::Cpu, |options| (options.batch_tokens, options.sequences) = (7, 2));
        tower.check(&model, &mut engine, "small steps");
        tower.check(&model, &mut engine, "again, from the cache");
    }
}

#[test]
fn a_follow_up_reuses_its_image_and_no_other_does() {
    for model in ["gemma4", "qwen3_vl"].map(|name| Tower::named(name).folder()) {
        let mut engine = engine(&model, DeviceChoice::Cpu, |_| {});
        let first = ask(&model, &[showing("saved/picture.bmp")]).unwrap();
        let length = first.prompt_tokens().len();
        run(&mut engine, first.clone());
        let later = [showing("saved/picture.bmp"), Message::assistant("no"), Message::user("why")];
        assert!(run(&mut engine, ask(&model, &later).unwrap()).cached_tokens >= length / 32 * 32);

        let other = ask(&model, &[showing("saved/picture.grey.png")]).unwrap();
        assert_eq!(other.prompt_tokens(), first.prompt_tokens());
        assert!(run(&mut engine, other.clone()).cached_tokens <= other.prompt.len());
    }
}

#[test]
fn another_stream_goes_on_while_an_image_is_encoded() {
    let model = Tower::named("idefics3").folder();
    let mut engine = engine(&model, DeviceChoice::Cpu, |options| options.sequences = 2);
    let mut talk = ask(&model, &[Message::user("talk")]).unwrap();
    talk.max_tokens = Some(500);
    let talk = engine.submit(talk).unwrap().id;
    let look = engine.submit(ask(&model, &[showing("square.png")]).unwrap()).unwrap().id;
    let mut replies = Replies::default();
    while !replies.0.contains_key(&look) {
        replies.step(&mut engine);
    }
    // The image has ten tiles.
    assert!(replies.0[&talk].tokens.len() >= 5);
}

#[test]
fn text_that_spells_an_images_marker_is_text() {
    let model = Tower::named("qwen3_vl").folder();
    let spelled = Message::user("<|image_pad|>").with_image(picture("speck.png"));
    let [plain, spelled] =
        [showing("speck.png"), spelled].map(|it| ask(&model, &[it]).unwrap().prompt_tokens());
    assert_eq!(spelled.len() - "<|image_pad|>".len(), plain.len() - "what".len());
}

#[test]
fn what_cannot_be_seen_is_refused_with_its_cause() {
    let tower = Tower::named("idefics3");
    let open = |projector| {
        let mut options = ModelOptions::default();
        options.projector = projector;
        Model::open(tower.path.join("folder"), &options)
    };
    let blind = open(Projector::None).unwrap();
    let error = ask(&blind, &[showing("speck.png")]).unwrap_err();
    assert!(!blind.sees_images() && error.to_string().contains("reads only text"), "{error}");

    let foreign = Tower::named("qwen3_vl").path.join("mmproj.gguf");
    assert!(open(Projector::File(foreign.clone())).unwrap_err().to_string().contains("DeepStack"));
    let offered = open(Projector::Offered(foreign)).unwrap();
    assert!(ask(&offered, &[Message::user("what")]).is_ok());
    assert!(ask(&offered, &[showing("speck.png")]).unwrap_err().to_string().contains("DeepStack"));
    let text_model = Fixture::named("yarn").path.join("model.gguf");
    assert!(open(Projector::File(text_model)).unwrap_err().to_string().contains("no projector"));

    let model = tower.folder();
    let mut narrow = options(DeviceChoice::Cpu);
    narrow.context = Some(64);
    let error = ask(&model, &[showing("square.png")]).unwrap().check(&model, &narrow).unwrap_err();
    assert!(error.overflow().is_some(), "{error}");
}
