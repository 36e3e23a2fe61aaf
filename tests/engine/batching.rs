//! However work is cut up, batched or placed, the answers are transformers'.

use crate::common::{
    Case, Fixture, GPU, Replies, check_cases, engine, gpu_or_skip, kinds_of_memory, on_every_device, run_all,
};
use sconce::DeviceChoice;

on_every_device!(prefill_in_chunks, ragged_batches, a_request_joins_a_running_batch, cancelling_frees_a_slot,);

fn prefill_in_chunks(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        for chunk in [1, 3, 9, 512] {
            let mut engine = engine(&fixture.gguf(), device, |options| options.batch_tokens = chunk);
            for case in &fixture.cases {
                let mut request = case.request();
                request.reuse_prefix = false;
                let id = engine.submit(request).unwrap().id;
                let mut replies = Replies::default();
                let mut steps = 1;
                while replies.step(&mut engine) == 0 {
                    steps += 1;
                }
                // A recurrent model also ends a step at its checkpoint.
                let checkpoints = usize::from(fixture.path.ends_with("qwen3_5"));
                assert!(steps - case.prompt.len().div_ceil(chunk) <= checkpoints);
                replies.finish(&mut engine);
                fixture.check(case, &replies.0[&id], &format!("chunks of {chunk}"));
            }
        }
    }
}

fn ragged_batches(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        // All at once; more requests than sequences; more sequences than tokens in a step.
        for (sequences, tokens) in [(4, 512), (3, 20), (2, 5), (4, 2)] {
            let mut engine = engine(&fixture.gguf(), device, |options| {
                options.sequences = sequences;
                options.batch_tokens = tokens;
            });
            check_cases(&fixture, &mut engine, &format!("{sequences} sequences in steps of {tokens}"));
        }
    }
}

fn a_request_joins_a_running_batch(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let mut engine = engine(&fixture.gguf(), device, |options| {
            options.sequences = 4;
            // A step that is in flight already would put each request off by one.
            options.overlap = false;
        });
        let mut replies = Replies::default();
        let mut ids = vec![];
        for case in &fixture.cases {
            ids.push(engine.submit(case.request()).unwrap().id);
            let chosen = replies.step(&mut engine);
            let at_checkpoint = fixture.path.ends_with("qwen3_5") && case.prompt.len() >= 40;
            assert_eq!(
                chosen + usize::from(at_checkpoint),
                ids.len(),
                "each request gets a token from one step"
            );
        }
        replies.finish(&mut engine);
        for (case, id) in fixture.cases.iter().zip(ids) {
            fixture.check(case, &replies.0[&id], "joining");
        }
    }
}

fn cancelling_frees_a_slot(device: DeviceChoice) {
    for fixture in kinds_of_memory() {
        let long = &fixture.cases[3];
        let next = &fixture.cases[2];
        // The cache holds little more than one long prompt, so a page that is not given back is missed.
        let mut engine = engine(&fixture.gguf(), device, |options| options.context = Some(96));
        for _ in 0..3 {
            let [running, waiting, kept] =
                [long, long, next].map(|case| engine.submit(case.request()).unwrap().id);
            let mut replies = Replies::default();
            while replies.step(&mut engine) == 0 {}
            engine.cancel(running);
            engine.cancel(waiting);
            assert_eq!(engine.stats().pages_in_use, 0);
            replies.finish(&mut engine);
            assert!(replies.0[&running].tokens.len() == 1 && replies.0[&running].end.is_none());
            assert!(!replies.0.contains_key(&waiting));
            fixture.check(next, &replies.0[&kept], "after a cancelled request");
        }
    }
}

#[test]
fn layers_split_between_cpu_and_gpu() {
    if !gpu_or_skip() {
        return;
    }
    let splits = [
        ("llama3", 0, 1),
        ("llama3", 1, 2),
        ("mistral", 1, 2),
        ("mistral", 2, 2),
        ("gpt_oss", 1, 2),
        ("qwen3_5", 1, 2),
        ("qwen3_5", 2, 2),
        ("gemma4_shared", 4, 2),
        ("gemma4_shared", 5, 2),
        // These would part a layer from the KV that it shares, so the split moves.
        ("gemma4_shared", 1, 2),
        ("gemma4_shared", 3, 2),
    ];
    for (name, gpu_layers, devices) in splits {
        let fixture = Fixture::named(name);
        let mut engine = engine(&fixture.gguf(), GPU, |options| {
            options.gpu_layers = Some(gpu_layers);
            options.sequences = 3;
            options.batch_tokens = 20;
        });
        assert_eq!(engine.device().split(" + ").count(), devices, "{}", engine.device());
        check_cases(&fixture, &mut engine, &format!("{gpu_layers} layers on the GPU"));
    }
}

#[test]
fn the_thread_count_changes_no_bit() {
    let fixture = Fixture::named("llama3");
    for quantization in [None, Some("Q4_0".parse().unwrap())] {
        let mut model_options = sconce::ModelOptions::default();
        model_options.quantization = quantization;
        let model = sconce::Model::open(fixture.path.join("folder"), &model_options).unwrap();
        let bits = |threads| -> Vec<_> {
            let mut engine = engine(&model, DeviceChoice::Cpu, |options| {
                options.threads = Some(threads);
                options.sequences = 3;
            });
            let replies = run_all(&mut engine, fixture.cases.iter().map(Case::request));
            let entries = replies.iter().flat_map(|reply| reply.logprobs.iter().flatten());
            entries.map(|entry| (entry.token, entry.logprob.to_bits())).collect()
        };
        let alone = bits(1);
        for threads in [2, 3, 7] {
            assert_eq!(bits(threads), alone, "{threads} threads, {quantization:?}");
        }
    }
}
