//! The files of `shaders`, which are Jinja templates of WGSL. docs/kernels.md lists what they can use.

use std::fmt::Write;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value, context};

use super::shader::{Constant, Shader};
use crate::backend::planes::BlockLayout;
use crate::backend::self_test::hash_of;
use crate::quant::{Format, GROUP};

macro_rules! files {
    ($($folder:literal: $($name:ident)+;)+) => {
        &[$($((
            concat!($folder, stringify!($name), ".wgsl"),
            include_str!(concat!("../../../shaders/", $folder, stringify!($name), ".wgsl")),
        ),)+)+]
    };
}

const FILES: &[(&str, &str)] = files! {
    "": attention attention_cooperative attention_merge bandwidth binary block_choice block_scores causal_conv copy
        expert_combine expert_sort gated_delta gated_delta_chunked gather join kv_write layer_norm mat_cooperative
        mat_tiled mat_vec mat_vec_staged pick pool prepare receipt rms_norm rope route route_sigmoid state_space sum top_k
        unary;
    "parts/": activation bytes cache codebooks delta emulated_matrices heads inputs keys matrices partials peaks
        prepared product quantized queries scalars step subgroups teams weights;
};

fn files() -> impl Iterator<Item = (String, &'static str)> {
    let formats =
        Format::ALL.iter().map(|format| (format!("formats/{}.wgsl", format.module()), format.wgsl()));
    FILES.iter().map(|&(name, text)| (name.into(), text)).chain(formats)
}

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    let syntax =
        SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build();
    templates.set_syntax(syntax.expect("the usual delimiters"));
    // A flag that is not set is false, and anything else that is missing is an error.
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    templates
        .set_loader(|wanted| Ok(files().find(|(name, _)| name == wanted).map(|(_, text)| text.to_owned())));
    templates.add_filter("unroll", unroll);
    templates.add_function("rounds", usize::div_ceil);
    templates
});

/// `count` copies of a block, in each of which `name` is the next constant.
///
/// Arrays stay in registers only while their indices are constant, and not every driver unrolls by itself.
fn unroll(body: &str, name: &str, count: usize) -> String {
    (0..count).fold(String::new(), |mut copies, index| {
        let _ = writeln!(copies, "{{ const {name} = {index}u;\n{body}}}");
        copies
    })
}

fn describe(format: Format) -> Value {
    let layout = BlockLayout::of(format);
    context! {
        name => format.module(),
        dense => format.is_dense(),
        quads => layout.quads.len() / 16,
        narrow => layout.narrow_bytes(),
        groups => layout.values / GROUP,
        halves => format.has_halves(),
        has_codebook => !format.codebook().is_empty(),
    }
}

/// A shader's WGSL.
pub(super) fn source(shader: &Shader, for_browser: bool) -> String {
    let constants = shader.constants.iter().map(|&(name, constant)| match constant {
        Constant::Count(count) => (name, Value::from(count)),
        Constant::Flag(flag) => (name, Value::from(flag)),
    });
    let slots = shader.bindings.iter().zip(1usize..).map(|(binding, slot)| (binding.name, slot));
    let distinct = Format::ALL.iter().filter(|format| shader.formats.contains(format));
    let variables = constants.chain([
        ("BROWSER", for_browser.into()),
        ("slot", Value::from_pairs(slots)),
        ("sections", shader.formats.iter().copied().map(describe).collect()),
        ("formats", distinct.copied().map(describe).collect()),
    ]);
    TEMPLATES
        .get_template(&format!("{}.wgsl", shader.kernel))
        .and_then(|template| template.render(Value::from_pairs(variables)))
        .unwrap_or_else(|error| panic!("the tests render every permutation, but not {shader}: {error:#}"))
}

/// Changes with any shader's source.
pub(super) fn fingerprint() -> u64 {
    hash_of(files().collect::<Vec<_>>())
}
