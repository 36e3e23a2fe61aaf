//! Turns WGSL files into a shader's source: a generated prelude, then the files with marked loops unrolled.

use std::fmt::{self, Write};

use super::weights::BlockLayout;
use crate::quant::{Format, GROUP};

macro_rules! files {
    ($($folder:literal: $($name:ident)+;)+) => {
        fn file(name: &str) -> &'static str {
            match name {
                $($(stringify!($name) => include_str!(concat!("../../../shaders/", $folder, stringify!($name), ".wgsl")),)+)+
                _ => unreachable!("no shader is named {name}"),
            }
        }
    };
}

files! {
    "": attention attention_merge bandwidth binary causal_conv copy expert_combine gated_delta gated_delta_chunked
        gather kv_write
        mat_tiled mat_vec rms_norm rope route top_k unary;
    "parts/": activation cache cache_read delta dense heads keys no_subgroups partials product quantized scalars step subgroups;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Constant {
    Count(usize),
    Flag(bool),
}

/// A storage buffer, as a kernel sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Binding {
    pub name: &'static str,
    pub type_name: &'static str,
    pub writable: bool,
}

/// One permutation of a kernel.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Shader {
    pub kernel: &'static str,
    /// Files of `shaders/parts` that it uses.
    pub parts: Vec<&'static str>,
    /// Of the `weights` binding.
    pub format: Option<Format>,
    pub constants: Vec<(&'static str, Constant)>,
    /// The names and types of the fields of the uniform `p`, which is binding 0.
    pub parameters: Vec<(&'static str, &'static str)>,
    /// From binding 1 on.
    pub bindings: Vec<Binding>,
}

impl fmt::Display for Shader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kernel)?;
        self.format.map_or(Ok(()), |format| write!(f, " {}", format.name()))?;
        self.constants.iter().try_for_each(|(name, constant)| match constant {
            Constant::Count(count) => write!(f, " {name}={count}"),
            Constant::Flag(true) => write!(f, " {name}"),
            Constant::Flag(false) => Ok(()),
        })
    }
}

impl Shader {
    pub fn source(&self) -> String {
        let mut constants = self.constants.clone();
        let mut files: Vec<_> =
            ["step"].iter().chain(&self.parts).chain([&self.kernel]).map(|name| file(name)).collect();
        if let Some(format) = self.format {
            let layout = BlockLayout::of(format);
            constants.push(("QUADS", Constant::Count(layout.quads.len() / 16)));
            constants.push(("NARROW", Constant::Count(layout.narrow_bytes())));
            constants.push(("GROUPS_A_BLOCK", Constant::Count(layout.values / GROUP)));
            files.extend([file(if format.is_dense() { "dense" } else { "quantized" }), format.wgsl()]);
        }

        let mut source = String::new();
        // Browsers require this line, and naga refuses it.
        if cfg!(target_family = "wasm") && self.parts.contains(&"subgroups") {
            source += "enable subgroups;\n";
        }
        for (name, constant) in &constants {
            let _ = match constant {
                Constant::Count(count) => writeln!(source, "const {name} = {count}u;"),
                Constant::Flag(flag) => writeln!(source, "const {name} = {flag};"),
            };
        }
        source += "struct Parameters {\n";
        for (name, type_name) in &self.parameters {
            let _ = writeln!(source, "    {name}: {type_name},");
        }
        source += "    repeat: u32,\n}\n@group(0) @binding(0) var<uniform> p: Parameters;\n";
        for (index, Binding { name, type_name, writable }) in (1..).zip(&self.bindings) {
            let access = if *writable { "read_write" } else { "read" };
            let _ =
                writeln!(source, "@group(0) @binding({index}) var<storage, {access}> {name}: {type_name};");
        }
        for file in files {
            unroll(&file.lines().collect::<Vec<_>>(), &constants, &mut source);
        }
        source
    }
}

/// Copies `lines`, writing out each `for (var i = 0u; i < N; i++) { // unroll` as N blocks.
///
/// Arrays stay in registers only while their indices are constant, and not every driver unrolls by itself.
fn unroll(lines: &[&str], constants: &[(&str, Constant)], source: &mut String) {
    let mut rest = lines;
    while let [line, after @ ..] = rest {
        rest = after;
        if !line.ends_with("// unroll") {
            let _ = writeln!(source, "{line}");
            continue;
        }
        let words: Vec<_> = line.split_whitespace().collect();
        let (variable, bound) = (words[2], words[7].trim_end_matches(';'));
        let count = match constants.iter().find(|(name, _)| *name == bound) {
            Some((_, Constant::Count(count))) => *count,
            _ => bound
                .trim_end_matches('u')
                .parse()
                .expect("an unrolled loop's bound is a number or in the prelude"),
        };
        let closing = format!("{}}}", &line[..line.len() - line.trim_start().len()]);
        let length =
            rest.iter().position(|line| *line == closing).expect("a loop closes at its own indentation");
        for index in 0..count {
            let _ = writeln!(source, "{{ const {variable} = {index}u;");
            unroll(&rest[..length], constants, source);
            *source += "}\n";
        }
        rest = &rest[length + 1..];
    }
}
