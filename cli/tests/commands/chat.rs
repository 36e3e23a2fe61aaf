use super::*;

const SAVED: &str = include_str!("../fixtures/chat-v1.json");
const GREEDY: &str = "--device cpu --temp 0 --ignore-eos -n 8";

impl Folder {
    #[track_caller]
    fn chat(&self, options: &str, lines: &[&str]) -> Outcome {
        self.chat_ending_with(0, options, lines)
    }

    #[track_caller]
    fn chat_ending_with(&self, status: i32, options: &str, lines: &[&str]) -> Outcome {
        let outcome = finish(&mut self.command(&format!("chat {options}")), lines.join("\n").as_bytes());
        assert_eq!(outcome.status, Some(status), "{}", outcome.stderr);
        outcome
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// What each message of a saved conversation says.
    fn contents(&self, name: &str) -> Vec<String> {
        let saved: Value = serde_json::from_str(&self.read(name)).unwrap();
        let messages = saved["messages"].as_array().unwrap();
        messages.iter().map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn a_turn_gives_the_bytes_of_run() {
    let folder = Folder::new();
    let options = "--device cpu --seed 5 --temp 1.5 --ignore-eos -n 24 --system Rules";
    let expected = folder.sconce(&format!("run Hi {options}")).stdout;
    assert!(expected.len() > 20);
    assert_eq!(folder.chat(options, &["", "Hi\r", "/exit", "unread"]).stdout, expected);
    assert_eq!(folder.chat(options, &["Hi", "/clear", "Hi"]).stdout, expected.repeat(2));
    assert_eq!(folder.chat(&format!("{options} -p Hi"), &[]).stdout, expected);
}

#[test]
fn a_later_turn_sees_the_earlier_ones_and_costs_only_its_own_tokens() {
    let folder = Folder::new();
    let question = "x".repeat(100);
    let options = format!("{GREEDY} -c 256 --deterministic");
    let outcome = folder.chat(&options, &[&question, "Why", "/save chat.json"]);
    let said = folder.contents("chat.json");
    let prompt = ids(&format!("u{question}|a{}|uWhy|>", said[1])).to_string();
    assert_eq!(folder.json(&format!("run --tokens {prompt} {options}"))["text"], said[3]);
    let cached = |line: &str| line.split_once(" cached")?.0.rsplit(' ').next()?.parse().ok();
    let cached: Vec<usize> = outcome.stderr.lines().filter_map(cached).collect();
    assert!(cached[0] == 0 && cached[1] >= 96, "{}", outcome.stderr);
}

#[test]
fn regenerating_replaces_the_reply_even_with_a_fixed_seed() {
    let folder = Folder::new();
    let lines = ["/regen", "Hi", "/save 1.json", "/regen", "/save 2.json"];
    let outcome = folder.chat_ending_with(1, "--device cpu --seed 5 --temp 2 --ignore-eos -n 24", &lines);
    assert!(outcome.stderr.contains("nothing to answer again"));
    let first = folder.contents("1.json");
    let second = folder.contents("2.json");
    assert!(second.len() == 2 && second[0] == "Hi" && first[1] != second[1], "{first:?} {second:?}");
}

#[test]
fn commands_shape_the_conversation() {
    let folder = Folder::new();
    folder.write("my notes.txt", "Lamp\n");
    let lines = [
        "/system Be brief",
        "/read 'my notes.txt'",
        "/usr/bin?",
        "/save a.json",
        "/system -",
        "/clear",
        "/save b.json",
        "/help",
    ];
    let outcome = folder.chat(GREEDY, &lines);
    assert_eq!(folder.contents("a.json")[..2], ["Be brief", "Lamp\n\n/usr/bin?"]);
    assert_eq!(folder.contents("b.json"), [""; 0]);
    assert!(outcome.stderr.contains("/read FILE"));
}

#[test]
fn the_first_format_still_opens() {
    let folder = Folder::new();
    folder.write("old.json", SAVED);
    folder.chat(GREEDY, &["/load old.json", "/save old.json"]);
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(json(&folder.read("old.json")), json(SAVED));
}

#[test]
fn lines_and_saved_chats_may_be_utf16() {
    let folder = Folder::new();
    let utf16 =
        |text: &str| format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    folder.write("old.json", utf16(SAVED));
    let lines = utf16("/load old.json\r\n/clear\r\n/system -\r\nHi\r\n/save old.json\r\n");
    let outcome = finish(&mut folder.command(&format!("chat {GREEDY}")), &lines);
    assert_eq!((outcome.status, &*folder.contents("old.json")[0]), (Some(0), "Hi"), "{}", outcome.stderr);
}

#[test]
fn a_failed_command_loses_nothing_and_sets_the_exit_status() {
    let folder = Folder::new();
    folder.write("future.json", SAVED.replace("\"version\": 1", "\"version\": 99"));
    folder.write("cut.json", &SAVED[..99]);
    folder.write("binary", b"a\xE6\xAD");
    let faults = [
        ("/load future.json", "version 99"),
        ("/load cut.json", "cut.json is not a saved conversation"),
        ("/load config.json", "`messages` is missing"),
        ("/read absent", "cannot read absent"),
        ("/read binary", "byte offset 1"),
        ("/save config.json", "Choose another name"),
        ("/save absent/chat.json", "cannot write"),
        ("/save", "needs a file"),
        ("/lamp", "not a command"),
    ];
    let config = folder.read("config.json");
    let lines =
        [&["Hi", "/save before.json"][..], &faults.map(|(line, _)| line), &["/save after.json"]].concat();
    let outcome = folder.chat_ending_with(1, GREEDY, &lines);
    assert!(outcome.stderr.contains("9 of the messages and commands failed"), "{}", outcome.stderr);
    assert!(faults.iter().all(|(_, mention)| outcome.stderr.contains(mention)), "{}", outcome.stderr);
    assert_eq!((folder.read("after.json"), folder.read("config.json")), (folder.read("before.json"), config));
}

#[test]
fn a_full_context_drops_the_oldest_turns() {
    let folder = Folder::new();
    let lines = [&["What is a lamp?"; 8][..], &["/save chat.json"]].concat();
    let outcome = folder.chat(&format!("{GREEDY} -c 96 --system Rules"), &lines);
    assert!(
        outcome.stderr.contains("dropped") && !outcome.stderr.contains("cut short"),
        "{}",
        outcome.stderr
    );
    assert_eq!(folder.contents("chat.json").len(), 17);
}

#[test]
fn a_message_that_cannot_fit_is_refused_and_the_chat_goes_on() {
    let folder = Folder::new();
    let input = format!("Hi\n{}\nWhy\n/save chat.json\n", "x".repeat(200));
    let outcome = finish(&mut folder.command(&format!("chat {GREEDY} -c 96")), input.as_bytes());
    assert!(outcome.status == Some(1) && outcome.stderr.contains("context of 96"), "{}", outcome.stderr);
    let said = folder.contents("chat.json");
    assert!(said.len() == 4 && said[2] == "Why" && !outcome.stderr.contains("dropped"));
}

#[test]
fn reasoning_goes_to_standard_error() {
    let folder = Folder::new();
    folder.write("think.jinja", "{{ messages[-1].content }}<think>");
    let outcome =
        folder.chat(&format!("{GREEDY} --chat-template-file think.jinja"), &["Hi", "/save chat.json"]);
    let saved: Value = serde_json::from_str(&folder.read("chat.json")).unwrap();
    assert!(outcome.stderr.contains(saved["messages"][1]["reasoning_content"].as_str().unwrap()));
    assert_eq!(outcome.stdout, "\n");
}

#[test]
fn constrained_content_is_not_searched_for_markers() {
    let folder = Folder::new();
    let reply = "<|channel|>final<|message|>";
    folder.write("harmony.jinja", format!("{{# <|start|>{reply} #}}{{{{ messages[-1].content }}}}"));
    // Favouring `f` takes the final channel at once.
    let options = format!("--device cpu --temp 0 --chat-template-file harmony.jinja -l {}+100", ids("f")[0]);
    let outcome = folder.chat(&format!(r"{options} --regex a<\|end\|>b"), &["Hi"]);
    assert_eq!(outcome.stdout, "a<|end|>b\n");
}

#[cfg(unix)]
mod terminal {
    use rexpect::session::{PtySession, spawn_command};

    use super::*;

    fn open(folder: &Folder, options: &str) -> PtySession {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
        command.current_dir(&folder.0).args(["chat", "-m", "."]).args(options.split(' '));
        command.env("TERM", "xterm").env_remove("NO_COLOR");
        spawn_command(command, Some(120_000)).unwrap()
    }

    /// Types once the editor is listening, which it shows by turning on bracketed paste.
    fn type_keys(terminal: &mut PtySession, keys: &str) {
        terminal.exp_string("\x1B[?2004h").unwrap();
        terminal.send(keys).unwrap();
        terminal.flush().unwrap();
    }

    fn save_and_leave(mut terminal: PtySession) {
        type_keys(&mut terminal, "/save chat.json\r");
        type_keys(&mut terminal, "\x04");
        terminal.exp_eof().unwrap();
        assert!(matches!(terminal.process().wait().unwrap(), rexpect::process::WaitStatus::Exited(_, 0)));
    }

    #[test]
    fn lines_can_be_edited_recalled_and_pasted() {
        let folder = Folder::new();
        let mut terminal = open(&folder, GREEDY);
        for keys in ["amp\x01L\r", "\x1B[A!\r", "\x1B[200~one\rtwo\x1B[201~\r", "a\x1B\rb\r"] {
            type_keys(&mut terminal, keys);
            terminal.exp_string("tok/s").unwrap();
        }
        type_keys(&mut terminal, "never mind\x03");
        save_and_leave(terminal);
        let asked: Vec<String> = folder.contents("chat.json").into_iter().step_by(2).collect();
        assert_eq!(asked, ["Lamp", "Lamp!", "one\ntwo", "a\nb"]);
    }

    #[test]
    fn ctrl_c_stops_the_reply_and_not_the_chat() {
        let folder = Folder::new();
        let mut terminal = open(&folder, "--device cpu -c 100000 --regex (xyz){30000}");
        type_keys(&mut terminal, "Hi\r");
        terminal.exp_string("xyzxyz").unwrap();
        terminal.send_control('c').unwrap();
        terminal.exp_string("stopped").unwrap();
        save_and_leave(terminal);
        assert!(folder.contents("chat.json")[1].starts_with("xyzxyz"));
    }

    #[test]
    fn reasoning_is_dimmed() {
        let folder = Folder::new();
        folder.write("think.jinja", "{{ messages[-1].content }}<think>");
        let mut terminal = open(&folder, &format!("{GREEDY} --chat-template-file think.jinja"));
        type_keys(&mut terminal, "Hi\r");
        assert!(terminal.exp_string("tok/s").unwrap().contains("\x1B[2m"));
        save_and_leave(terminal);
    }
}
