//! Rewrites WGSL to run with wider subgroups than the adapter has.
//!
//! Lavapipe cannot do this itself. With `LP_NATIVE_VECTOR_WIDTH` above 512 it reports 32 or 64 lanes, but runs 16.

/// What an emulated adapter reports, and what its compiler then chooses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Widths {
    pub narrowest: usize,
    pub widest: usize,
    pub chosen: usize,
}

/// Every kernel shuffles in uniform control flow, as browsers require, so barriers may stand there.
const EXCHANGE: &str = "
var<workgroup> exchange: array<f32, WORKGROUP>;
var<private> own_exchange: u32;

fn exchanged(value: f32, distance: u32) -> f32 {
    workgroupBarrier();
    exchange[own_exchange] = value;
    workgroupBarrier();
    return exchange[own_exchange ^ distance];
}
";

/// Subgroups are numbered anew, and shuffles beyond the `real` width go through workgroup memory.
pub(super) fn rewritten(source: &str, real: usize, Widths { chosen, .. }: Widths) -> String {
    let (numbering, renumbered) = if source.contains("fn sum_of_run") {
        ("let own = invocation(place);", "let own = invocation(place); own_exchange = own;".to_owned())
    } else if source.contains("@builtin(subgroup_id)") {
        let own = "own_place.own";
        (
            "place = own_place;",
            format!("place = Place({own}, {own} / {chosen}u, {chosen}u, {own} % {chosen}u);"),
        )
    } else {
        return source.into();
    };
    assert!(source.contains(numbering), "no `{numbering}` in a kernel that uses subgroups");
    let beyond = [4, 8, 16, 32].into_iter().filter(|&distance| distance >= real);
    beyond.fold(source.replace(numbering, &renumbered) + EXCHANGE, |source, distance| {
        source.replace(
            &format!("subgroupShuffleXor(sum, {distance}u)"),
            &format!("exchanged(sum, {distance}u)"),
        )
    })
}
