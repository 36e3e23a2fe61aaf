//! Rewrites llama.cpp's spellings of options before clap, which would read `-ngl` as `-n gl`.

use std::ffi::OsString;

use clap::{Arg, Command};

/// What follows an option in llama.cpp.
#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    Value,
    /// A value only if it is one of these.
    Optional(&'static [&'static str]),
}

/// An option's long name here, its other spellings in llama.cpp, and what it takes there. Where a
/// subcommand lacks the option it is ignored, so none is listed that changes what a model computes
/// (`--lora`, `--mirostat`): those stay errors.
const OPTIONS: &[(&str, &[&str], Takes)] = &[
    ("model", &["-hf", "-hfr", "--hf-repo"], Takes::Value),
    ("model-draft", &["-md", "-hfd", "--spec-draft-model"], Takes::Value),
    ("gpu-layers", &["-ngl", "--n-gpu-layers"], Takes::Value),
    ("cpu-moe", &["-cmoe"], Takes::Nothing),
    ("device", &["-dev"], Takes::Value),
    ("system", &["-sys", "--system-prompt"], Takes::Value),
    ("raw", &["-no-cnv", "--no-conversation"], Takes::Nothing),
    ("ubatch-size", &["-ub"], Takes::Value),
    ("cache-ram", &["-cram"], Takes::Value),
    ("parallel", &["-np"], Takes::Value),
    ("tensor-split", &["-ts"], Takes::Value),
    ("split-mode", &["-sm"], Takes::Value),
    ("main-gpu", &["-mg"], Takes::Value),
    ("threads-batch", &["-tb"], Takes::Value),
    ("cache-type-k", &["-ctk"], Takes::Value),
    ("cache-type-v", &["-ctv"], Takes::Value),
    ("flash-attn", &["-fa"], Takes::Optional(&["on", "off", "auto", "0", "1", "true", "false"])),
    ("color", &["-co"], Takes::Optional(&["on", "off", "auto"])),
    ("conversation", &["-cnv"], Takes::Nothing),
    ("single-turn", &["-st"], Takes::Nothing),
    ("cont-batching", &["-cb"], Takes::Nothing),
    ("no-kv-offload", &["-nkvo"], Takes::Nothing),
    ("jinja", &[], Takes::Nothing),
    ("mmap", &[], Takes::Nothing),
    ("no-mmap", &[], Takes::Nothing),
    ("mlock", &[], Takes::Nothing),
    ("no-display-prompt", &[], Takes::Nothing),
    ("no-escape", &[], Takes::Nothing),
    ("no-ppl", &[], Takes::Nothing),
    ("output-frequency", &["-ofreq"], Takes::Value),
    ("no-warmup", &[], Takes::Nothing),
    ("no-perf", &[], Takes::Nothing),
    ("simple-io", &[], Takes::Nothing),
    ("log-disable", &[], Takes::Nothing),
    ("timeout", &["-to"], Takes::Value),
    ("threads-http", &[], Takes::Value),
    ("cache-reuse", &[], Takes::Value),
    ("embeddings", &["--embedding"], Takes::Nothing),
    ("kv-unified", &["-kvu"], Takes::Nothing),
    ("no-context-shift", &[], Takes::Nothing),
    ("swa-full", &[], Takes::Nothing),
    ("metrics", &[], Takes::Nothing),
    ("slots", &["--no-slots"], Takes::Nothing),
    ("webui", &["--no-webui"], Takes::Nothing),
];

pub struct Call {
    pub arguments: Vec<OsString>,
    /// One line for each option that was dropped.
    pub notes: Vec<String>,
}

/// `arguments` starts with the program's name.
pub fn translate(mut root: Command, arguments: impl IntoIterator<Item = OsString>) -> Call {
    // Building hands global options down to the subcommands.
    root.build();
    let mut command = &root;
    let mut rest = arguments.into_iter().peekable();
    let mut call = Call { arguments: rest.next().into_iter().collect(), notes: Vec::new() };

    while let Some(argument) = rest.next_if(|argument| argument != "--") {
        let word = argument.to_string_lossy().into_owned();
        let spelling = word.split('=').next().unwrap_or_default();
        let has_value = spelling.len() < word.len();
        let is_ours = spelling.strip_prefix("--").is_some_and(|name| long_option(command, name).is_some());
        // Before the subcommand nothing is known about an option, so clap gets to refuse it.
        let foreign = llama_option(spelling).filter(|_| !is_ours && !command.has_subcommands());

        match foreign {
            Some((name, takes)) if long_option(command, name).is_none() => {
                rest.next_if(|next| !has_value && takes.accepts(&next.to_string_lossy()));
                call.notes.push(format!("`{spelling}` has no effect on `{}`; ignored", command.get_name()));
                continue;
            }
            Some((name, _)) => call.arguments.push(format!("--{name}{}", &word[spelling.len()..]).into()),
            None => call.arguments.push(argument),
        }
        let written = call.arguments.last().map(|last| last.to_string_lossy()).unwrap_or_default();
        if awaits_value(command, &written) {
            call.arguments.extend(rest.next());
        } else if let Some(subcommand) = command.find_subcommand(&word) {
            command = subcommand;
        }
    }
    call.arguments.extend(rest);
    call
}

impl Takes {
    fn accepts(self, word: &str) -> bool {
        match self {
            Self::Nothing => false,
            Self::Value => !word.starts_with("--"),
            Self::Optional(values) => values.contains(&word),
        }
    }
}

fn llama_option(spelling: &str) -> Option<(&'static str, Takes)> {
    OPTIONS
        .iter()
        .find(|(name, others, _)| others.contains(&spelling) || spelling.strip_prefix("--") == Some(name))
        .map(|&(name, _, takes)| (name, takes))
}

fn long_option<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|option| {
        option.get_long() == Some(name) || option.get_all_aliases().unwrap_or_default().contains(&name)
    })
}

/// Whether the argument after `word` is its value.
fn awaits_value(command: &Command, word: &str) -> bool {
    let needs_value = |option: &Arg| option.get_num_args().is_some_and(|range| range.min_values() > 0);
    if let Some(name) = word.strip_prefix("--") {
        return long_option(command, name).is_some_and(needs_value);
    }
    // In a cluster such as `-vp`, the first letter that needs a value takes whatever follows it.
    let mut letters = word.strip_prefix('-').unwrap_or_default().chars();
    let has_short = |option: &Arg, letter| {
        option.get_short() == Some(letter)
            || option.get_all_short_aliases().unwrap_or_default().contains(&letter)
    };
    letters.any(|letter| command.get_arguments().any(|it| has_short(it, letter) && needs_value(it)))
        && letters.next().is_none()
}

#[cfg(test)]
mod tests {
    use clap::ArgAction::SetTrue;

    use super::*;

    fn check(line: &str, expected: &str, dropped: &[&str]) {
        let option = |name| Arg::new(name).long(name);
        let run = Command::new("run").args(["model", "gpu-layers", "system"].map(option)).args([
            option("prompt").short('p'),
            option("raw").action(SetTrue),
            Arg::new("text"),
        ]);
        let root = Command::new("sconce")
            .args([option("verbose").short('v').action(SetTrue), option("device")].map(|it| it.global(true)))
            .subcommands([run, Command::new("serve").args(["parallel", "tensor-split"].map(option))]);

        let call = translate(root, format!("sconce {line}").split(' ').map(OsString::from));
        assert_eq!(call.arguments[1..], expected.split(' ').collect::<Vec<_>>());
        let noted: Vec<_> = call.notes.iter().filter_map(|note| note.split('`').nth(1)).collect();
        assert_eq!(noted, dropped);
    }

    #[test]
    fn spellings_become_our_options() {
        check("run -hf a/b -ngl -1 -no-cnv Hi", "run --model a/b --gpu-layers -1 --raw Hi", &[]);
        check("-v run -dev cpu --n-gpu-layers=3", "-v run --device cpu --gpu-layers=3", &[]);
        check("serve -np 4 -ts 1,1", "serve --parallel 4 --tensor-split 1,1", &[]);
    }

    #[test]
    fn absent_options_go_with_their_values() {
        check("run -np 4 -ts 1,1 --jinja Hi", "run Hi", &["-np", "-ts", "--jinja"]);
        check("run -fa on -ctk=q8_0 Hi -mg", "run Hi", &["-fa", "-ctk", "-mg"]);
        check("run -fa Hi -ctv --raw", "run Hi --raw", &["-fa", "-ctv"]);
        check("serve -no-cnv -sys Hi", "serve", &["-no-cnv", "-sys"]);
    }

    #[test]
    fn values_and_unknown_options_are_untouched() {
        for line in ["run -p -ngl", "run -vp -fa", "run --system -st", "run -- -ngl -st", "run --lora x"] {
            check(line, line, &[]);
        }
        check("-ngl 3 run", "-ngl 3 run", &[]);
        check("run -sys -ngl", "run --system -ngl", &[]);
        check("run -pp -st --prompt=x -cnv", "run -pp --prompt=x", &["-st", "-cnv"]);
        check("--device run serve -np 2", "--device run serve --parallel 2", &[]);
    }
}
