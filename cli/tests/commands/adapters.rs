use super::*;

#[test]
fn every_spelling_of_a_scale_gives_the_same_reply_as_merging() {
    let folder = Folder::new();
    folder.write("a.gguf", fs::read(fixture("adapters/llama3/plain.gguf")).unwrap());
    let call = "run --tokens 1,2,3,4 --device cpu --temp 0 --ignore-eos -n 12";
    let says = |options: &str| folder.json(&format!("{call} {options}"))["tokens"].clone();
    let half = says("--lora a.gguf:0.5");
    for options in ["--lora-scaled a.gguf 0.5", "--lora-scaled a.gguf:0.5", "--lora x=a.gguf:1,y=a.gguf:-0.5"]
    {
        assert_eq!(says(options), half, "{options}");
    }
    assert_ne!(says("--lora a.gguf"), half);
    assert_eq!(says("--lora a.gguf --lora-init-without-apply"), says("--seed 1"));

    folder.bare("quantize . merged.gguf F32 --lora a.gguf:0.5 --json").json();
    assert_eq!(folder.bare(&format!("{call} -m merged.gguf --json")).json()["tokens"], half);
    folder.sconce("run Hi --lora typo").assert_refused(1, &["typo", "no such adapter"]);
}
