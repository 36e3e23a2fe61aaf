//! Turns WGSL files into a shader's source: a generated prelude, then the files, expanded.

use std::fmt::{self, Write};

use super::expand::{expand, with_suffix};
use crate::backend::planes::BlockLayout;
use crate::quant::{Format, GROUP};

/// What follows this line in a kernel is written once for each format, with that format's own code.
const FOR_EACH_SECTION: &str = "// for each section";
/// What follows this line is left out where another kernel uses the file as a part.
const ON_ITS_OWN: &str = "// as a kernel of its own";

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
    "": attention attention_merge bandwidth binary causal_conv copy expert_combine expert_sort gated_delta
        gated_delta_chunked gather kv_write mat_cooperative mat_tiled mat_vec rms_norm rope route top_k unary;
    "parts/": activation cache cache_read delta dense halves heads keys no_subgroups partials peaks
        product quantized rounded scalars section step subgroups;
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
    /// The other files that it uses.
    pub parts: Vec<&'static str>,
    /// Of the sections of the `weights` binding.
    pub formats: Vec<Format>,
    pub constants: Vec<(&'static str, Constant)>,
    /// The names and types of the fields of the uniform `p`, which is binding 0.
    pub parameters: Vec<(&'static str, &'static str)>,
    /// From binding 1 on.
    pub bindings: Vec<Binding>,
    /// Whether `p` has a dynamic offset, which costs the host and some drivers on every dispatch.
    pub repeats: bool,
}

impl fmt::Display for Shader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kernel)?;
        self.formats.iter().try_for_each(|format| write!(f, " {}", format.name()))?;
        self.constants.iter().try_for_each(|(name, constant)| match constant {
            Constant::Count(count) => write!(f, " {name}={count}"),
            Constant::Flag(true) => write!(f, " {name}"),
            Constant::Flag(false) => Ok(()),
        })
    }
}

impl Shader {
    pub fn uses_halves(&self) -> bool {
        self.parts.contains(&"halves") || self.cooperative_side().is_some()
    }

    pub fn cooperative_side(&self) -> Option<usize> {
        self.constants.iter().find_map(|constant| match *constant {
            ("SIDE", Constant::Count(side)) => Some(side),
            _ => None,
        })
    }

    pub fn source(&self) -> String {
        self.source_for(cfg!(target_family = "wasm"))
    }

    pub fn source_for(&self, browser: bool) -> String {
        let mut source = String::new();
        // Browsers require this line, and naga refuses it.
        if browser && self.parts.contains(&"subgroups") {
            source += "enable subgroups;\n";
        }
        if self.uses_halves() {
            source += "enable f16;\n";
        }
        if let Some(side) = self.cooperative_side() {
            source += "enable wgpu_cooperative_matrix;\n";
            for (name, parameters) in [("Inputs", "f16, A"), ("Weights", "f16, B"), ("Sums", "f32, C")] {
                let _ = writeln!(source, "alias {name} = coop_mat{side}x{side}<{parameters}>;");
            }
        }
        declare(&self.constants, &mut source);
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
        let kernel = file(self.kernel);
        let (shared, repeated) = kernel.split_once(FOR_EACH_SECTION).unwrap_or((kernel, ""));
        let parts = ["step"].iter().chain(&self.parts).filter_map(|name| file(name).split(ON_ITS_OWN).next());
        for text in parts.chain([shared]) {
            expand(text, &self.constants, &mut source);
        }
        match self.formats.len() {
            0 => {}
            1 => source += &self.section(0, repeated),
            count => {
                (0..count).for_each(|index| source += &with_suffix(&self.section(index, repeated), index));
                choose_section(count, &mut source);
            }
        }
        source
    }

    /// The code that decodes a section's format, and the kernel's code that uses it.
    fn section(&self, index: usize, kernel: &str) -> String {
        let format = self.formats[index];
        let layout = BlockLayout::of(format);
        let own = [
            ("SECTION", index),
            ("QUADS", layout.quads.len() / 16),
            ("NARROW", layout.narrow_bytes()),
            ("GROUPS_A_BLOCK", layout.values / GROUP),
        ]
        .map(|(name, count)| (name, Constant::Count(count)));
        let (constants, mut source) = ([&self.constants[..], &own].concat(), String::new());
        declare(&own, &mut source);
        for text in [file(if format.is_dense() { "dense" } else { "quantized" }), format.wgsl(), kernel] {
            expand(text, &constants, &mut source);
        }
        source
    }
}

fn declare(constants: &[(&str, Constant)], source: &mut String) {
    for (name, constant) in constants {
        let _ = match constant {
            Constant::Count(count) => writeln!(source, "const {name} = {count}u;"),
            Constant::Flag(flag) => writeln!(source, "const {name} = {flag};"),
        };
    }
}

/// A product's `multiply` for several sections: each takes the next tiles of rows.
fn choose_section(count: usize, source: &mut String) {
    *source += "fn multiply(row_tile: u32, token_tile: u32, own: u32) {\n    var tile = row_tile;\n";
    for index in 0..count {
        let tiles = format!("(p.sections[{index}].rows + TILE_ROWS - 1u) / TILE_ROWS");
        let _ =
            writeln!(source, "    if tile < {tiles} {{ multiply_{index}(tile, token_tile, own); return; }}");
        let _ = writeln!(source, "    tile -= {tiles};");
    }
    *source += "}\n";
}
