//! What becomes of each of llama.cpp's flags. One that is on no list here is an error.

use clap::{Arg, Command};

use self::Takes::{Nothing, Optional, Value};

/// What follows a flag in llama.cpp.
#[derive(Clone, Copy)]
pub enum Takes {
    Nothing,
    Value,
    /// A value only if it is one of these.
    Optional(&'static [&'static str]),
}

const ON_OR_OFF: Takes = Optional(&["on", "off", "auto", "0", "1", "true", "false"]);

/// Spellings of one option, with ours first.
const RENAMED: &[&str] = &[
    "--hf-file -hff",
    "--json-schema-file -jf",
    "--mmproj -mm",
    "--reasoning -rea",
    "--rpc -rpc",
    "--system-file -sysf --system-prompt-file",
    "--verbose --log-verbose",
];

/// The same, but a command that lacks the option drops it with a note. So none is listed that changes what a model
/// computes (`--lora`, `--mmproj`).
const OPTIONAL: &[(&str, Takes)] = &[
    ("--model -hf -hfr --hf-repo", Value),
    ("--model-draft -md -hfd -hfrd --hf-repo-draft --spec-draft-model --spec-draft-hf", Value),
    ("--gpu-layers -ngl --n-gpu-layers", Value),
    ("--cpu-moe -cmoe", Nothing),
    ("--n-cpu-moe -ncmoe", Value),
    ("--no-op-offload", Nothing),
    ("--device -dev", Value),
    ("--system -sys --system-prompt", Value),
    ("--raw -no-cnv --no-conversation", Nothing),
    ("--ubatch-size -ub", Value),
    ("--cache-ram -cram", Value),
    ("--parallel -np", Value),
    ("--tensor-split -ts", Value),
    ("--main-gpu -mg", Value),
    ("--cache-type-k -ctk", Value),
    ("--cache-type-v -ctv", Value),
    ("--timeout -to", Value),
    ("--keep-alive --sleep-idle-seconds", Value),
    ("--no-webui --no-ui", Nothing),
    ("--no-slots", Nothing),
    ("--no-mmproj --no-mmproj-auto", Nothing),
];

/// Flags that every command drops with a note.
const NEEDLESS: &[(&str, Takes)] = &[
    // What Sconce always does.
    ("-fa --flash-attn", ON_OR_OFF),
    ("--jinja --no-jinja --no-context-shift --no-escape --no-display-prompt --mmproj-auto", Nothing),
    ("--metrics --embeddings --embedding --reranking --rerank --cache-prompt -no-ag --no-agent", Nothing),
    // What the choice of command settles.
    ("-cnv --conversation -st --single-turn -i --interactive -if --interactive-first", Nothing),
    // Threads.
    ("-tb --threads-batch --threads-http --numa --prio --prio-batch --poll --poll-batch", Value),
    ("-C --cpu-mask -Cr --cpu-range -Cb --cpu-mask-batch -Crb --cpu-range-batch", Value),
    ("--cpu-strict --cpu-strict-batch", Value),
    // Loading and placement.
    ("--mmap --no-mmap --mlock -dio --direct-io -ndio --no-direct-io --repack -nr --no-repack", Nothing),
    ("--no-host -kvo --kv-offload -nkvo --no-kv-offload --op-offload", Nothing),
    (
        "--warmup --no-warmup -bs --backend-sampling --backend_sampling --mmproj-offload --no-mmproj-offload",
        Nothing,
    ),
    ("-sm --split-mode -lm --load-mode -lzm --lazy-mode -nopo -fitt --fit-target -fitc --fit-ctx", Value),
    ("-fit --fit", ON_OR_OFF),
    // Batching and the KV cache.
    ("-cb --cont-batching -nocb --no-cont-batching -kvu --kv-unified -no-kvu --no-kv-unified", Nothing),
    ("--swa-full --cache-idle-slots --no-cache-idle-slots", Nothing),
    ("--cache-reuse -sps --slot-prompt-similarity -dt --defrag-thold", Value),
    ("-ctxcp --ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step", Value),
    ("-cpent --checkpoint-every-n-tokens", Value),
    // Drafts, which never change a reply here.
    ("-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl -devd --device-draft", Value),
    ("-td --threads-draft -tbd --threads-batch-draft -Cd -Crd -Cbd -Crbd -cd --ctx-size-draft", Value),
    ("-ctkd --cache-type-k-draft -ctvd --cache-type-v-draft -otd -ncmoed --n-cpu-moe-draft", Value),
    ("--draft-min --draft-n-min --spec-draft-n-min --draft-p-min --spec-draft-p-min", Value),
    ("--draft-p-split --spec-draft-p-split", Value),
    ("-cmoed --cpu-moe-draft", Nothing),
    // Logs and displays.
    ("-co --color --log-colors", ON_OR_OFF),
    ("-lv --verbosity --log-verbosity -ptc --print-token-count -ofreq --output-frequency", Value),
    ("--log-disable --log-prefix --no-log-prefix --log-timestamps --no-log-timestamps", Nothing),
    (
        "--perf --no-perf --show-timings --no-show-timings --no-ppl --simple-io -mli --multiline-input",
        Nothing,
    ),
    ("--slots --webui --ui --models-autoload", Nothing),
];

/// Errors for which there is something better to say than that the flag is unknown.
const REMEDIES: &[(&str, &str)] = &[
    ("-e --escape", "Sconce takes backslashes as they are. Put real newlines in the text, or use -f FILE"),
    (
        "-ot --override-tensor -ncffn --n-cpu-ffn",
        "Sconce does not place single tensors. Use -ngl, --cpu-moe or --n-cpu-moe",
    ),
    ("-hft --hf-token", "Sconce takes the token from the environment. Set HF_TOKEN"),
    (
        "-mu --model-url -dr --docker-repo",
        "Sconce downloads only from Hugging Face. Use -m owner/name, or a file",
    ),
    ("-cl --cache-list", "Sconce has a command for this. Use `sconce list`"),
    ("-bf --binary-file", "Sconce takes only text. Use -f FILE"),
    ("-mmu --mmproj-url", "Sconce downloads only from Hugging Face. Use -m owner/name, or --mmproj FILE"),
    ("-mmdev --mmproj-device", "Sconce runs the tower on the model's last local device. Leave it out"),
    (
        "--image-min-tokens",
        "Sconce sizes an image as the model's processor does. Scale a small one up yourself",
    ),
    ("--models-preset", "Sconce takes models' options from a TOML file. Use --config"),
    ("--embd-normalize", "Sconce's embeddings always have a Euclidean length of 1. Leave it out"),
    ("--embd-output-format", "`sconce embed` prints an embedding on each line. For JSON, use --json"),
    ("--embd-separator", "`sconce embed` takes a text from each argument or line. Leave it out"),
    ("--cls-separator", "Sconce takes the query by itself. Use `sconce embed --query`"),
    ("--attention", "Sconce takes the kind of attention from the model's files. Leave it out"),
    ("--cors-origins", "Sconce has another option for this. Use --cors"),
];

pub enum Fate<'a> {
    Used(&'a Arg),
    Dropped(Takes),
    Refused(&'static str),
    Unknown,
}

/// What `command` does with a flag, be it one of its own or llama.cpp's.
pub fn fate<'a>(command: &'a Command, spelling: &str) -> Fate<'a> {
    let lists = |spellings: &&str| spellings.split(' ').any(|known| known == spelling);
    let ours = |spellings: &str| option(command, spellings.split(' ').next()?);
    if let Some(option) = option(command, spelling).or_else(|| ours(RENAMED.iter().copied().find(lists)?)) {
        Fate::Used(option)
    } else if let Some((spellings, takes)) = OPTIONAL.iter().find(|(spellings, _)| lists(spellings)) {
        ours(spellings).map_or(Fate::Dropped(*takes), Fate::Used)
    } else if let Some((_, takes)) = NEEDLESS.iter().find(|(spellings, _)| lists(spellings)) {
        Fate::Dropped(*takes)
    } else if let Some((_, remedy)) = REMEDIES.iter().find(|(spellings, _)| lists(spellings)) {
        Fate::Refused(remedy)
    } else {
        Fate::Unknown
    }
}

/// The command's own option `--name` or `-n`.
pub fn option<'a>(command: &'a Command, spelling: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|option| match spelling.strip_prefix("--") {
        Some(name) => {
            option.get_long() == Some(name) || option.get_all_aliases().unwrap_or_default().contains(&name)
        }
        None => option.get_short().is_some_and(|letter| spelling == format!("-{letter}")),
    })
}

impl Takes {
    pub fn accepts(self, word: &str) -> bool {
        match self {
            Nothing => false,
            Value => !word.starts_with("--"),
            Optional(values) => values.contains(&word),
        }
    }
}
