//! Every permutation of every shader, translated for each API and held to its limits.
//!
//! Each API's own compiler checks the translation where it is installed: `spirv-val`, `dxc`, and Xcode's `metal`.

use std::io::Write;
use std::process::Command;

use naga::back::{hlsl, msl, spv};
use naga::valid::{ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Expression, MathFunction, Module};
use rayon::prelude::*;

use super::capabilities::Capabilities;
use super::shader::{Constant, Shader};
use super::tests::{load, open};
use super::*;
use crate::backend::suite::tests::skip::skip;
use crate::backend::suite::{Case, TABLES, Workload};

/// The narrowest and the widest subgroups that an adapter reports.
const WIDTHS: [(usize, usize); 10] =
    [(1, 1), (4, 4), (4, 64), (8, 32), (32, 32), (32, 64), (64, 128), (4, 128), (16, 16), (128, 128)];

fn with_widths((narrowest, widest): (usize, usize)) -> Capabilities {
    Capabilities { narrowest, widest, has_integer_units: true, ..Capabilities::BASELINE }
}

/// Of Apple, NVIDIA and AMD.
fn with_matrices() -> [Capabilities; 3] {
    [(32, 8, 32), (32, 16, 48), (64, 16, 64)].map(|(widest, side, kibibytes)| Capabilities {
        matrix_side: Some(side),
        workgroup_bytes: kibibytes << 10,
        has_integer_units: side == 16,
        ..with_widths((32, widest))
    })
}

/// An API, and its most storage buffers, bytes of workgroup memory and invocations, on its weakest devices.
const LIMITS: [(&str, usize, u32, u32); 3] = [
    ("WebGPU", 8, 16 << 10, 256),
    // Of 31 buffers, one is the uniform and one holds the others' sizes.
    ("Metal on a Mac", 29, 32 << 10, 1024),
    ("D3D12", 8, 32 << 10, 1024),
];

fn lower(gpu: &Gpu, tuning: Tuning, cases: &[Case]) {
    cases.iter().for_each(|case| drop(load(&Gpu { tuning, ..gpu.clone() }, case).unwrap()));
}

/// The op suite's shaders for a software adapter, the baseline and a browser's best. Only products depend on the
/// width of subgroups, and in no way that depends on their format.
fn lower_defaults(gpu: &Gpu) {
    let cases: Vec<Case> = TABLES.iter().flat_map(|table| table()).collect();
    lower(gpu, gpu.tuning, &cases);
    lower(gpu, Tuning::defaults(Capabilities::BASELINE, Some(Kernels::Baseline)), &cases);
    lower(gpu, Tuning::defaults(with_widths(WIDTHS[0]), None), &cases);
    lower(gpu, Tuning::defaults(with_widths((32, 64)), None), &cases);
    for widths in WIDTHS {
        lower(gpu, Tuning::defaults(with_widths(widths), None), &TABLES[1]());
    }
}

#[test]
#[ignore = "tests/browser runs it"]
fn write_shaders_for_a_browser() {
    let gpu = open(Restrictions::default()).unwrap();
    // A browser cannot tune, so it has no others.
    lower_defaults(&gpu);
    let shaders = gpu.context.pipelines.shaders();
    let sources = shaders.iter().map(|shader| (shader.to_string(), templates::source(shader, true)));
    let sources = serde_json::to_vec(&sources.collect::<std::collections::BTreeSet<_>>()).unwrap();
    std::fs::write(std::env::var_os("SCONCE_SHADERS").unwrap(), sources).unwrap();
}

fn every_shader() -> Vec<Shader> {
    let Some(gpu) = open(Restrictions::default()) else { return vec![] };
    lower_defaults(&gpu);
    let cases: Vec<Case> = TABLES.iter().flat_map(|table| table()).collect();
    with_matrices()
        .into_iter()
        .for_each(|capabilities| lower(&gpu, Tuning::defaults(capabilities, None), &cases));
    // The most workgroup memory is needed with the narrowest subgroups.
    for capabilities in [(1, 1), (4, 64), (4, 128)].map(with_widths).into_iter().chain(with_matrices()) {
        for work in Work::ALL {
            let experts = (work == Work::Experts).then_some(4);
            let case = [Workload { rows: 2, columns: 4096, tokens: LONG_PROMPT, experts }.case()];
            for variant in work.candidates(capabilities) {
                lower(&gpu, Tuning::defaults(capabilities, None).with(work, variant), &case);
            }
        }
    }
    gpu.context.pipelines.shaders()
}

fn constant(shader: &Shader, wanted: &str) -> Option<Constant> {
    shader.constants.iter().find_map(|&(name, constant)| (name == wanted).then_some(constant))
}

/// Of the cooperative matrices that it uses.
fn side(shader: &Shader) -> Option<usize> {
    constant(shader, "SIDE").and_then(|side| if let Constant::Count(side) = side { Some(side) } else { None })
}

/// With no capability but those that the shader's device is opened with.
fn validated(shader: &Shader) -> (Module, ModuleInfo) {
    let source = templates::source(shader, false);
    let cooperative = side(shader).is_some();
    let module = naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|error| panic!("{shader}: {}", error.emit_to_string(&source)));
    let shuffles = constant(shader, "SHUFFLED").is_some_and(|run| run != Constant::Count(1));
    let mut capabilities = naga::valid::Capabilities::default();
    capabilities.set(naga::valid::Capabilities::SUBGROUP, shuffles || cooperative);
    capabilities.set(
        naga::valid::Capabilities::SHADER_FLOAT16,
        cooperative || constant(shader, "HALF") == Some(Constant::Flag(true)),
    );
    capabilities.set(naga::valid::Capabilities::COOPERATIVE_MATRIX, cooperative);
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    (module, info.unwrap_or_else(|error| panic!("{shader}: {}", error.emit_to_string(&source))))
}

/// The host writes parameters by position, and binds buffers that wgpu must then track at every dispatch.
fn assert_declares_what_the_host_gives(shader: &Shader, module: &Module) {
    let variables = || module.global_variables.iter().map(|(_, variable)| variable);
    let uniform = variables().find(|variable| variable.space == AddressSpace::Uniform);
    let fields: Vec<_> = match uniform.map(|variable| &module.types[variable.ty].inner) {
        Some(naga::TypeInner::Struct { members, .. }) => {
            members.iter().flat_map(|field| field.name.as_deref()).collect()
        }
        _ => vec![],
    };
    assert_eq!(fields.strip_suffix(&["repeat"]).unwrap_or(&fields), shader.parameters, "{shader}");
    for binding in &shader.bindings {
        assert!(
            variables().any(|variable| variable.name.as_deref() == Some(binding.name)),
            "{binding:?} of {shader}"
        );
    }
}

fn assert_within_limits(shader: &Shader, module: &Module) {
    let shared =
        module.global_variables.iter().filter(|(_, variable)| variable.space == AddressSpace::WorkGroup);
    let bytes: u32 = shared
        .map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16))
        .sum();
    let size = module.entry_points[0].workgroup_size;
    for (api, buffers, most_bytes, invocations) in LIMITS {
        // Only adapters with cooperative matrices meet these.
        let most_bytes = side(shader).map_or(most_bytes, |side| if side == 8 { 32 << 10 } else { 48 << 10 });
        assert!(shader.bindings.len() <= buffers, "{api}: the bindings of {shader}");
        assert!(bytes <= most_bytes, "{api}: {bytes} bytes in {shader}");
        assert!(size.iter().product::<u32>() <= invocations && size[2] <= 64, "{api}: {size:?} in {shader}");
    }
}

/// Metal compiles with fast math. These functions then overflow inside, and `x != x` is false for NaN too.
fn assert_safe_under_fast_math(shader: &Shader, module: &Module) {
    use MathFunction::{Cosh, Pow, Sinh, Tanh};
    let functions =
        module.functions.iter().map(|(_, function)| function).chain([&module.entry_points[0].function]);
    for (_, expression) in functions.flat_map(|function| function.expressions.iter()) {
        let is_unsafe = match *expression {
            Expression::Math { fun: Tanh | Sinh | Cosh | Pow, .. } => true,
            Expression::Binary {
                op: naga::BinaryOperator::NotEqual | naga::BinaryOperator::Equal,
                left,
                right,
            } => left == right,
            _ => false,
        };
        assert!(!is_unsafe, "{expression:?} in {shader}");
    }
}

/// A program that takes a file of code as its last argument.
struct Checker(&'static [&'static str]);

impl Checker {
    fn installed(self, version_flag: &str) -> Option<Self> {
        let run = Command::new(self.0[0])
            .args(self.0.get(1).filter(|word| !word.starts_with('-')))
            .arg(version_flag)
            .output();
        run.is_ok_and(|output| output.status.success()).then_some(self)
    }

    fn check(&self, shader: &Shader, code: &[u8]) {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(code).unwrap();
        let path = file.into_temp_path();
        let output = Command::new(self.0[0]).args(&self.0[1..]).arg(&path).output().unwrap();
        assert!(
            output.status.success(),
            "{} refuses {shader}: {}",
            self.0[0],
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[test]
fn every_shader_suits_vulkan_metal_and_d3d12() {
    let spirv_val = Checker(&["spirv-val", "--target-env", "vulkan1.3"]).installed("--version");
    let dxc =
        Checker(&["dxc", "-T", "cs_6_4", "-E", "main", "-HV", "2018", "-enable-16bit-types", "-no-warnings"])
            .installed("--version");
    let metal = Checker(&["xcrun", "metal", "-fsyntax-only", "-w", "-x", "metal"]).installed("--version");
    // The other two come only with their systems' tools.
    let missing = [
        ("spirv-val", spirv_val.is_none()),
        ("dxc", dxc.is_none() && cfg!(windows)),
        ("Xcode's metal", metal.is_none() && cfg!(target_os = "macos")),
    ];
    missing
        .iter()
        .filter(|(_, is_missing)| *is_missing)
        .for_each(|(name, _)| skip(&format!("{name} is not installed")));

    let shaders = every_shader();
    println!("{} shaders", shaders.len());
    shaders.par_iter().for_each(|shader| {
        let (module, info) = validated(shader);
        assert_declares_what_the_host_gives(shader, &module);
        assert_within_limits(shader, &module);
        assert_safe_under_fast_math(shader, &module);

        let options = spv::Options { lang_version: (1, 6), ..Default::default() };
        let words = spv::write_vec(&module, &info, &options, None)
            .unwrap_or_else(|error| panic!("{shader}: {error}"));
        spirv_val.iter().for_each(|checker| {
            checker.check(shader, bytemuck::cast_slice(&without_needless_layouts(&words)))
        });

        // Metal has matrices of 8 by 8 only, and D3D12 none. No adapter of theirs is given the others.
        if side(shader).is_none_or(|side| side == 8) {
            let options = msl::Options {
                lang_version: (3, 0),
                per_entry_point_map: metal_slots(&module),
                ..Default::default()
            };
            let written = msl::write_string(&module, &info, &options, &Default::default());
            let (code, translation) = written.unwrap_or_else(|error| panic!("{shader}: {error}"));
            assert!(
                translation.entry_point_names[0].is_ok(),
                "{shader}: {:?}",
                translation.entry_point_names
            );
            metal.iter().for_each(|checker| checker.check(shader, code.as_bytes()));
        }
        if side(shader).is_none() {
            let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_4, ..Default::default() };
            let mut code = String::new();
            let written =
                hlsl::Writer::new(&mut code, &options, &Default::default()).write(&module, &info, None);
            let names = written.unwrap_or_else(|error| panic!("{shader}: {error}")).entry_point_names;
            assert!(names[0].is_ok(), "{shader}: {names:?}");
            dxc.iter().for_each(|checker| checker.check(shader, code.as_bytes()));
        }
    });
}

fn metal_slots(module: &Module) -> msl::EntryPointResourceMap {
    let slot = |(_, variable): (_, &naga::GlobalVariable)| {
        let mutable = matches!(variable.space, AddressSpace::Storage { access } if access.contains(naga::StorageAccess::STORE));
        variable.binding.map(|binding| {
            (binding, msl::BindTarget { buffer: Some(binding.binding as u8), mutable, ..Default::default() })
        })
    };
    let resources = module.global_variables.iter().filter_map(slot).collect();
    [("main".into(), msl::EntryPointResources { resources, sizes_buffer: Some(30), ..Default::default() })]
        .into()
}

/// naga gives every array and struct a layout, which Vulkan allows only in buffers (VUID-StandaloneSpirv-None-10684).
/// `spirv-val` would stop at that, and so check nothing after it.
fn without_needless_layouts(words: &[u32]) -> Vec<u32> {
    const ARRAYS: [u32; 2] = [28, 29];
    const STRUCT: u32 = 30;
    const POINTER: u32 = 32;
    const DECORATE: u32 = 71;
    const DECORATE_MEMBER: u32 = 72;
    const ARRAY_STRIDE: u32 = 6;
    const OFFSET: u32 = 35;
    const BUFFER_CLASSES: [u32; 2] = [2, 12];

    let (header, mut rest) = words.split_at(5);
    let instructions =
        Vec::from_iter(std::iter::from_fn(|| rest.split_off(..(rest.first()? >> 16) as usize)));
    let mut in_buffers = vec![];
    // A type comes after its parts.
    for instruction in instructions.iter().rev() {
        match (instruction[0] & 0xffff, &instruction[1..]) {
            (POINTER, [_, class, target]) if BUFFER_CLASSES.contains(class) => in_buffers.push(*target),
            (STRUCT, [own, members @ ..]) if in_buffers.contains(own) => in_buffers.extend(members),
            (code, [own, element, ..]) if ARRAYS.contains(&code) && in_buffers.contains(own) => {
                in_buffers.push(*element)
            }
            _ => {}
        }
    }
    let is_kept = |instruction: &&[u32]| match (instruction[0] & 0xffff, &instruction[1..]) {
        (DECORATE, [target, ARRAY_STRIDE, ..]) | (DECORATE_MEMBER, [target, _, OFFSET, ..]) => {
            in_buffers.contains(target)
        }
        _ => true,
    };
    [header].into_iter().chain(instructions.into_iter().filter(is_kept)).flatten().copied().collect()
}
