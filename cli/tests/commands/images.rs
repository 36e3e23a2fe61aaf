use super::*;

const GREEDY: &str = "--device cpu --temp 0 --ignore-eos -n 6";

fn seeing() -> Folder {
    let folder = Folder::of(&["towers/idefics3/folder"]);
    for name in ["square.png", "wide.png"] {
        folder.write(name, fs::read(fixture("images").join(name)).unwrap());
    }
    folder
}

#[test]
fn run_gives_transformers_answer_from_the_folder_and_from_gguf() {
    let folder = seeing();
    let answers: Value =
        serde_json::from_slice(&fs::read(fixture("towers/idefics3/answers.json")).unwrap()).unwrap();
    let case = &answers["cases"][0];
    let question = case["messages"][0]["content"][1]["text"].as_str().unwrap();
    let call = format!("run {question} --image square.png {GREEDY} --json");
    let reply = folder.sconce(&call).json();
    assert_eq!((&reply["prompt_tokens"], &reply["tokens"]), (&case["prompt"], &case["tokens"]));

    assert_eq!(folder.bare("quantize . m.gguf F16 --json").json()["projector"], "mmproj-m.gguf");
    assert_eq!(folder.bare(&format!("{call} -m m.gguf")).json()["tokens"], case["tokens"]);
    folder.bare(&format!("{call} -m m.gguf --no-mmproj")).assert_refused(2, &["reads only text", "--mmproj"]);
    fs::rename(folder.0.path().join("mmproj-m.gguf"), folder.0.path().join("tower.gguf")).unwrap();
    assert_eq!(folder.bare(&format!("{call} -m m.gguf -mm tower.gguf")).json()["tokens"], case["tokens"]);

    folder.sconce("run Hi --image typo.png").assert_refused(1, &["typo.png"]);
    folder.sconce("run Hi --image config.json").assert_refused(2, &["config.json", "no image"]);
}

#[test]
fn a_chat_keeps_its_images_when_saved() {
    let folder = seeing();
    let chat = |lines: &str| {
        let outcome = finish(&mut folder.command(&format!("chat {GREEDY}")), lines.as_bytes());
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
        outcome.stdout
    };
    let reply = chat("/image square.png\n/image wide.png\nwhat\n/save a.json");
    assert_eq!(reply, folder.sconce(&format!("run what --image square.png,wide.png {GREEDY}")).stdout);
    assert_eq!(reply, chat("/load a.json\n/regen"));
    assert_ne!(reply, chat("what"));
}

#[test]
fn verify_covers_the_tower() {
    let passed = |options: &str| -> usize {
        let outcome = seeing().sconce(&format!("verify --device cpu{options}"));
        assert_eq!(outcome.status, Some(0), "{}{}", outcome.stdout, outcome.stderr);
        outcome.stdout.lines().find_map(|line| line.split_once(" passed")).unwrap().0.parse().unwrap()
    };
    assert!(passed("") >= passed(" --no-mmproj") + 20);
}
