use clap::{CommandFactory, Parser};

use super::*;
use crate::Cli;

/// As in a shell, variables go before the command. `@` is short for `LLAMA_ARG_`.
fn call(line: &str) -> Result<Call> {
    let line = line.replace('@', "LLAMA_ARG_");
    let count = line.split(' ').take_while(|word| word.starts_with(char::is_uppercase)).count();
    let variables = line.split(' ').take(count).map(|word| word.split_once('=').unwrap());
    let arguments = ["sconce"].into_iter().chain(line.split(' ').skip(count)).map(OsString::from);
    translate(Cli::command(), arguments, variables.map(|(name, value)| (name.into(), value.into())))
}

#[track_caller]
fn check(line: &str, expected: &str, dropped: &[&str]) {
    let call = call(line).unwrap();
    assert_eq!(call.arguments[1..], expected.split(' ').collect::<Vec<_>>());
    let noted = call.notes.iter().map(|note| note.split('`').nth(1).unwrap().replace("LLAMA_ARG_", "@"));
    assert_eq!(noted.collect::<Vec<_>>(), dropped);
}

#[track_caller]
fn refused(line: &str, words: &[&str]) {
    let error = call(line).err().unwrap_or_else(|| panic!("{line} is accepted"));
    let message = format!("{error:#}");
    assert!(error.is::<WrongCall>() && words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn spellings_become_our_options() {
    check("run -hf a/b -ngl -1 -no-cnv Hi", "run --model a/b --gpu-layers -1 --raw Hi", &[]);
    check("-v run -dev cpu --n-gpu-layers=3", "-v run --device cpu --gpu-layers=3", &[]);
    check("serve -np 4 -ts 1,1", "serve --parallel 4 --tensor-split 1,1", &[]);
    check("run -hff x -jf y -sysf z", "run --hf-file x --json-schema-file y --system-file z", &[]);
}

#[test]
fn absent_options_go_with_their_values() {
    check("run -np 4 -sps 0.1 --jinja Hi", "run Hi", &["-np", "-sps", "--jinja"]);
    check("run -fa on -tb=8 Hi -sm", "run Hi", &["-fa", "-tb", "-sm"]);
    check("run -fa Hi -tb --raw", "run Hi --raw", &["-fa", "-tb"]);
    check("bench -no-cnv -sys Hi", "bench", &["-no-cnv", "-sys"]);
}

#[test]
fn values_and_our_own_flags_are_untouched() {
    let lines =
        ["run -p -ngl", "run --system -st", "run -- -ngl -st", "run --control-vector x", "run -f - -"];
    for line in lines.into_iter().chain(["run -n8 -s-1 -t=2 -vvv", "quantize a b Q8_0 -1", "-V", "help run"])
    {
        check(line, line, &[]);
    }
    check("run -sys -ngl", "run --system -ngl", &[]);
}

#[test]
fn a_word_is_never_split_into_a_letter_and_a_value() {
    let words = "-ncffn -e -hft -mu -sp -ns -pps -tgs -npl -lr-min -pg -bf -cl -temp -model -pHi -vp -é";
    for word in words.split(' ') {
        for command in ["run", "serve", "bench"] {
            refused(&format!("{command} {word} 4"), &[&format!("`{word}`: ")]);
        }
    }
    refused("run -ncffn=4", &["`-ncffn`", "--n-cpu-moe"]);
    refused("pull a/b -hff x", &["`-hff`"]);
    refused("-hf a/b run", &["`-hf`", "after the command"]);
}

#[test]
fn variables_become_options() {
    check("@CTX_SIZE=64 @N_PREDICT=-1 @THREADS= run -- Hi", "run --max-tokens=-1 --ctx-size=64 -- Hi", &[]);
    check("@MODEL=m @CPU_MOE=on @PORT=1 serve", "serve --default-model=m --cpu-moe --port=1", &[]);
    check("@N_CPU_MOE=4 run", "run --n-cpu-moe=4", &[]);
    check("@CPU_MOE=0 @RERANKING=false OTHER=1 serve", "serve", &[]);
    check("@MODEL=m @HF_REPO=a/b chat", "chat --default-model=a/b", &["@MODEL"]);
    check("LLAMA_API_KEY=a @API_KEY_FILE=b serve", "serve --api-key=a --api-key-file=b", &[]);
}

#[test]
fn a_flag_outranks_its_variable() {
    for flags in ["-c 8 -n 1", "-c8 --predict=1", "--ctx-size 8 --max-tokens 1"] {
        check(&format!("@CTX_SIZE=64 @N_PREDICT=2 run {flags}"), &format!("run {flags}"), &[]);
    }
    check("@N_GPU_LAYERS=9 @MODEL=m run -ngl 0 -hf a/b", "run --gpu-layers 0 --model a/b", &[]);
    check("@N_CPU_MOE=4 run -ncmoe 2 --no-op-offload", "run --n-cpu-moe 2 --no-op-offload", &[]);
    check("@HF_REPO=a/b @HF_FILE=f run -m m", "run -m m", &[]);
    check("LLAMA_API_KEY=a serve --api-key-file b", "serve --api-key-file b", &[]);
    check("@JINJA=0 run --jinja", "run", &["--jinja"]);
}

#[test]
fn a_variable_is_noted_or_refused_as_its_flag_is() {
    check("@FLASH_ATTN=on @NO_MMAP=1 @N_PARALLEL=2 run", "run", &["@NO_MMAP", "@N_PARALLEL", "@FLASH_ATTN"]);
    refused("@OVERRIDE_TENSOR=exps=CPU run", &["LLAMA_ARG_OVERRIDE_TENSOR", "--n-cpu-moe"]);
    refused("@CPU_MOE=perhaps run", &["LLAMA_ARG_CPU_MOE", "1 or 0"]);
    for variable in ["@ROPE_SCALE=2", "@SSL_KEY_FILE=k", "@CONTEXT_SHIFT=1", "@TYPO=1"] {
        refused(&format!("{variable} serve"), &[variable[1..].split('=').next().unwrap()]);
    }
}

#[test]
fn a_variable_leaves_other_commands_alone() {
    check("@PORT=1 @SSL_KEY_FILE=k LLAMA_API_KEY=a @TOP_K=1 tokenize", "tokenize", &[]);
    for line in ["list", "pull a/b", "run -h"] {
        check(&format!("@MODEL=m @ROPE_SCALE=2 {line}"), line, &[]);
    }
}

#[test]
fn clap_takes_what_variables_give() {
    let line = "@MODEL=m @HF_FILE=f @N_GPU_LAYERS=-1 @CPU_MOE=1 @CACHE_TYPE_K=q8_0 @DRAFT_MAX=4 serve other";
    Cli::try_parse_from(call(line).unwrap().arguments).map(drop).unwrap();
}
