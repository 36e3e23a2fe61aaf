//! llama.cpp's environment variables, each of which acts as its flag does.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result};
use clap::Command;

use self::Meaning::{Switch, Value};
use super::llama_flags::{self, Fate};
use super::{Call, refusal};
use crate::WrongCall;
use crate::hub::ModelName;

const PREFIX: &str = "LLAMA_ARG_";
/// A model that `-m` and a first argument both outrank.
const DEFAULT_MODEL: &str = "--default-model";

#[derive(Clone, Copy)]
enum Meaning {
    /// The value of this flag.
    Value(&'static str),
    /// The flag for on, and that for off. Empty where that is Sconce's way anyhow.
    Switch(&'static str, &'static str),
}

/// Without [`PREFIX`], unless they have one of their own. Of several for one flag, the first counts.
const COMMON: &[(&str, Meaning)] = &[
    ("HF_REPO MODEL", Value(DEFAULT_MODEL)),
    ("HF_FILE", Value("--hf-file")),
    ("MODEL_URL", Value("--model-url")),
    ("DOCKER_REPO", Value("--docker-repo")),
    ("OFFLINE LLAMA_OFFLINE", Switch("--offline", "")),
    ("CHAT_TEMPLATE", Value("--chat-template")),
    ("CHAT_TEMPLATE_FILE", Value("--chat-template-file")),
    ("CHAT_TEMPLATE_KWARGS LLAMA_CHAT_TEMPLATE_KWARGS", Value("--chat-template-kwargs")),
    ("JINJA", Switch("--jinja", "--no-jinja")),
    ("REASONING", Value("--reasoning")),
    ("THINK", Value("--reasoning-format")),
    ("THINK_BUDGET", Value("--reasoning-budget")),
    ("SKIP_CHAT_PARSING", Switch("--skip-chat-parsing", "")),
    ("MMPROJ", Value("--mmproj")),
    ("MMPROJ_AUTO", Switch("--mmproj-auto", "--no-mmproj")),
    ("NO_MMPROJ", Switch("--no-mmproj", "")),
    ("MMPROJ_OFFLOAD", Switch("--mmproj-offload", "--no-mmproj-offload")),
    ("IMAGE_MAX_TOKENS", Value("--image-max-tokens")),
    ("IMAGE_MIN_TOKENS", Value("--image-min-tokens")),
    // The reply.
    ("N_PREDICT", Value("--n-predict")),
    ("TEMPERATURE", Value("--temp")),
    ("TOP_K", Value("--top-k")),
    ("TOP_P", Value("--top-p")),
    ("MIN_P", Value("--min-p")),
    ("REPEAT_PENALTY", Value("--repeat-penalty")),
    ("PRESENCE_PENALTY", Value("--presence-penalty")),
    ("FREQUENCY_PENALTY", Value("--frequency-penalty")),
    ("BACKEND_SAMPLING", Switch("--backend-sampling", "")),
    // Devices.
    ("DEVICE", Value("--device")),
    ("RPC", Value("--rpc")),
    ("THREADS", Value("--threads")),
    ("NUMA", Value("--numa")),
    ("N_GPU_LAYERS", Value("--gpu-layers")),
    ("SPLIT_MODE", Value("--split-mode")),
    ("TENSOR_SPLIT", Value("--tensor-split")),
    ("MAIN_GPU", Value("--main-gpu")),
    ("CPU_MOE", Switch("--cpu-moe", "")),
    ("N_CPU_MOE", Value("--n-cpu-moe")),
    ("N_CPU_FFN", Value("--n-cpu-ffn")),
    ("OVERRIDE_TENSOR", Value("--override-tensor")),
    ("FIT", Value("--fit")),
    ("FIT_TARGET", Value("--fit-target")),
    ("FIT_CTX", Value("--fit-ctx")),
    ("LOAD_MODE", Value("--load-mode")),
    ("LAZY_MODE", Value("--lazy-mode")),
    ("MMAP", Switch("--mmap", "--no-mmap")),
    ("MLOCK", Switch("--mlock", "")),
    ("DIO", Switch("--direct-io", "--no-direct-io")),
    ("REPACK", Switch("--repack", "--no-repack")),
    ("NO_HOST", Switch("--no-host", "")),
    // Batches and the KV cache.
    ("CTX_SIZE", Value("--ctx-size")),
    ("BATCH", Value("--batch-size")),
    ("UBATCH", Value("--ubatch-size")),
    ("N_PARALLEL", Value("--parallel")),
    ("FLASH_ATTN", Value("--flash-attn")),
    ("CACHE_TYPE_K", Value("--cache-type-k")),
    ("CACHE_TYPE_V", Value("--cache-type-v")),
    ("CACHE_RAM", Value("--cache-ram")),
    ("CTX_CHECKPOINTS", Value("--ctx-checkpoints")),
    ("CHECKPOINT_MIN_SPACING_NT", Value("--checkpoint-min-step")),
    ("CHECKPOINT_EVERY_NT", Value("--checkpoint-every-n-tokens")),
    ("DEFRAG_THOLD", Value("--defrag-thold")),
    ("CONTEXT_SHIFT", Switch("--context-shift", "--no-context-shift")),
    ("KV_OFFLOAD", Switch("--kv-offload", "--no-kv-offload")),
    ("KV_UNIFIED", Switch("--kv-unified", "--no-kv-unified")),
    ("SWA_FULL", Switch("--swa-full", "")),
    // Drafts.
    ("SPEC_DRAFT_HF_REPO SPEC_DRAFT_MODEL HFD_REPO MODEL_DRAFT", Value("--model-draft")),
    ("SPEC_DRAFT_N_MAX DRAFT_MAX", Value("--draft-max")),
    ("SPEC_DRAFT_N_MIN DRAFT_MIN", Value("--draft-min")),
    ("SPEC_DRAFT_P_MIN DRAFT_P_MIN", Value("--draft-p-min")),
    ("SPEC_DRAFT_P_SPLIT DRAFT_P_SPLIT", Value("--draft-p-split")),
    ("SPEC_DRAFT_CACHE_TYPE_K CACHE_TYPE_K_DRAFT", Value("--cache-type-k-draft")),
    ("SPEC_DRAFT_CACHE_TYPE_V CACHE_TYPE_V_DRAFT", Value("--cache-type-v-draft")),
    ("SPEC_DRAFT_CPU_MOE CPU_MOE_DRAFT", Switch("--cpu-moe-draft", "")),
    ("SPEC_DRAFT_N_CPU_MOE N_CPU_MOE_DRAFT", Value("--n-cpu-moe-draft")),
    ("N_GPU_LAYERS_DRAFT", Value("--gpu-layers-draft")),
    ("CTX_SIZE_DRAFT", Value("--ctx-size-draft")),
    // Logs.
    ("LOG_COLORS", Value("--log-colors")),
    ("LOG_VERBOSITY", Value("--log-verbosity")),
    ("LOG_PREFIX", Switch("--log-prefix", "--no-log-prefix")),
    ("LOG_TIMESTAMPS", Switch("--log-timestamps", "--no-log-timestamps")),
    ("LOG_JSONL", Switch("--log-jsonl", "")),
    ("PERF", Switch("--perf", "--no-perf")),
    ("SHOW_TIMINGS", Switch("--show-timings", "--no-show-timings")),
];

/// Those of llama-server alone. They are no error in another command.
const SERVER: &[(&str, Meaning)] = &[
    ("HOST", Value("--host")),
    ("PORT", Value("--port")),
    ("ALIAS", Value("--alias")),
    ("POOLING", Value("--pooling")),
    ("TIMEOUT", Value("--timeout")),
    ("LOG_FILE LLAMA_LOG_FILE", Value("--log-file")),
    ("SCONCE_API_KEY LLAMA_API_KEY", Value("--api-key")),
    ("API_KEY_FILE", Value("--api-key-file")),
    ("THREADS_HTTP", Value("--threads-http")),
    ("CACHE_REUSE", Value("--cache-reuse")),
    ("CACHE_PROMPT", Switch("--cache-prompt", "--no-cache-prompt")),
    ("CACHE_IDLE_SLOTS", Switch("--cache-idle-slots", "--no-cache-idle-slots")),
    ("CONT_BATCHING", Switch("--cont-batching", "--no-cont-batching")),
    ("EMBEDDINGS", Switch("--embeddings", "")),
    ("RERANKING", Switch("--reranking", "")),
    ("ENDPOINT_METRICS", Switch("--metrics", "")),
    ("ENDPOINT_PROPS", Switch("--props", "")),
    ("ENDPOINT_SLOTS", Switch("--slots", "--no-slots")),
    ("UI WEBUI", Switch("--webui", "--no-webui")),
    ("UI_CONFIG WEBUI_CONFIG", Value("--ui-config")),
    ("UI_CONFIG_FILE WEBUI_CONFIG_FILE", Value("--ui-config-file")),
    ("UI_MCP_PROXY WEBUI_MCP_PROXY", Switch("--ui-mcp-proxy", "")),
    ("TAGS", Value("--tags")),
    ("TOOLS", Value("--tools")),
    ("AGENT", Switch("--agent", "--no-agent")),
    ("REUSE_PORT", Switch("--reuse-port", "")),
    ("PREFILL_ASSISTANT", Switch("--prefill-assistant", "--no-prefill-assistant")),
    ("CORS_ORIGINS", Value("--cors-origins")),
    ("API_PREFIX", Value("--api-prefix")),
    ("STATIC_PATH", Value("--path")),
    ("SSL_KEY_FILE", Value("--ssl-key-file")),
    ("SSL_CERT_FILE", Value("--ssl-cert-file")),
    ("SLOT_SAVE_PATH", Value("--slot-save-path")),
    ("MODELS_DIR", Value("--models-dir")),
    ("MODELS_PRESET", Value("--models-preset")),
    ("MODELS_MAX", Value("--models-max")),
    ("MODELS_AUTOLOAD", Switch("--models-autoload", "")),
];

/// Flags that outrank each other's variables.
const RIVALS: [[&str; 2]; 2] = [["--api-key", "--api-key-file"], ["--model", DEFAULT_MODEL]];

/// The variables that are set and have not been looked at yet.
struct Unread(Vec<(String, OsString)>);

/// Gives the arguments that `environment` stands for, but for those that the flags in `given` outrank.
pub fn arguments(
    command: &Command,
    given: &[String],
    environment: impl IntoIterator<Item = (OsString, OsString)>,
    call: &mut Call,
) -> Result<Vec<OsString>> {
    // As in llama.cpp, they concern only the commands that open a model.
    if llama_flags::option(command, DEFAULT_MODEL).is_none() {
        return Ok(vec![]);
    }
    let mut unread = Unread::new(environment);
    unread.join_file_to_repository();
    let mut arguments = vec![];
    let is_server = command.get_name() == "serve";
    for (table, is_meant) in [(COMMON, true), (SERVER, is_server)] {
        for &(names, meaning) in table {
            let mut found = names
                .split(' ')
                .filter_map(|name| unread.take(name, meaning))
                .collect::<Vec<_>>()
                .into_iter();
            let Some((name, value)) = found.next().filter(|_| !meaning.is_outranked(command, given)) else {
                continue;
            };
            let flag = meaning.flag(&name, &value)?;
            match llama_flags::fate(command, flag) {
                Fate::Used(option) => {
                    let mut argument = OsString::from(super::long_flag(option));
                    if let Value(_) = meaning {
                        argument.extend([OsStr::new("="), &value]);
                    }
                    arguments.push(argument);
                    call.notes
                        .extend(found.map(|(other, _)| format!("`{other}` has no effect beside `{name}`")));
                    call.variables.push(name);
                }
                Fate::Dropped(_) => call.note_dropped(&name, command),
                _ if flag.is_empty() || !is_meant || is_for_another_command(flag) => {}
                Fate::Refused(remedy) => return Err(refusal(&name, remedy)),
                Fate::Unknown => return Err(unknown(&name)),
            }
        }
    }
    unread
        .0
        .iter()
        .find(|(name, _)| name.starts_with(PREFIX))
        .map_or(Ok(arguments), |(name, _)| Err(unknown(name)))
}

/// Such as `--temp`, which says nothing about `tokenize`.
fn is_for_another_command(flag: &str) -> bool {
    let root = <crate::Cli as clap::CommandFactory>::command();
    root.get_subcommands().any(|command| llama_flags::option(command, flag).is_some())
}

fn unknown(name: &str) -> anyhow::Error {
    refusal(name, "Sconce has no such setting, and does not ignore one. Unset the variable")
}

impl Unread {
    /// An empty variable counts as unset, as the files of containers leave them so.
    fn new(environment: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let set = environment.into_iter().filter(|(_, value)| !value.is_empty());
        Self(set.map(|(name, value)| (name.to_string_lossy().into(), value)).collect())
    }

    /// The two name one model, so whatever outranks the one must outrank the other.
    fn join_file_to_repository(&mut self) {
        let position = |name: &str| self.0.iter().position(|(set, _)| set.strip_prefix(PREFIX) == Some(name));
        if let Some((repository, file)) = position("HF_REPO").zip(position("HF_FILE"))
            && let Ok(model) = self.0[repository].1.to_string_lossy().parse::<ModelName>()
        {
            let tag = Some(self.0[file].1.to_string_lossy().into());
            self.0[repository].1 = ModelName { tag, ..model }.to_string().into();
            self.0.remove(file);
        }
    }

    /// A variable's whole name and its value. A switch also goes by `NO_NAME`, which comes first.
    fn take(&mut self, name: &str, meaning: Meaning) -> Option<(String, OsString)> {
        let mut remove = |name: String| Some(self.0.remove(self.0.iter().position(|(set, _)| *set == name)?));
        if name.starts_with("LLAMA_") || name.starts_with("SCONCE_") {
            return remove(name.into());
        }
        let negative = matches!(meaning, Switch(..)).then(|| remove(format!("{PREFIX}NO_{name}"))).flatten();
        let plain = remove(format!("{PREFIX}{name}"));
        let negative = negative.filter(|(_, value)| truth(value) != Some(false));
        negative.map(|(name, _)| (name, "off".into())).or(plain)
    }
}

impl Meaning {
    fn flag(self, name: &str, value: &OsStr) -> Result<&'static str> {
        match self {
            Value(flag) => Ok(flag),
            Switch(on, off) => truth(value)
                .map(|is_on| if is_on { on } else { off })
                .ok_or(WrongCall("it is neither on nor off. Set it to 1 or 0"))
                .with_context(|| format!("`{name}`")),
        }
    }

    fn is_outranked(self, command: &Command, given: &[String]) -> bool {
        let flags = match self {
            Value(flag) => RIVALS.into_iter().find(|rivals| rivals.contains(&flag)).unwrap_or([flag; 2]),
            Switch(on, off) => [on, off],
        };
        let canonical = |flag: &str| llama_flags::option(command, flag).map_or(flag.into(), super::long_flag);
        flags.into_iter().any(|flag| given.contains(&canonical(flag)))
    }
}

fn truth(value: &OsStr) -> Option<bool> {
    match value.to_str()?.trim().to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "enabled" | "yes" => Some(true),
        "0" | "off" | "false" | "disabled" | "no" => Some(false),
        _ => None,
    }
}
