//! TeX as a tree of MathML.

use std::sync::LazyLock;

use math_core::{LatexToMathML, MathCoreConfig, MathDisplay};

use crate::formulas::Formula;
use crate::node::Element;

const TAGS: [&str; 25] = [
    "math",
    "menclose",
    "mfrac",
    "mi",
    "mmultiscripts",
    "mn",
    "mo",
    "mover",
    "mpadded",
    "mphantom",
    "mprescripts",
    "mroot",
    "mrow",
    "mspace",
    "msqrt",
    "mstyle",
    "msub",
    "msubsup",
    "msup",
    "mtable",
    "mtd",
    "mtext",
    "mtr",
    "munder",
    "munderover",
];
// The converter recurses, at most once for each open brace and each command.
const MAX_BRACE_DEPTH: usize = 32;
const MAX_COMMANDS: usize = 256;
/// Enough for that recursion in a build that is not optimized.
pub const STACK_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 48;
/// How much of one text's TeX is converted.
const MAX_BYTES: usize = 128 << 10;

static CONVERTER: LazyLock<LatexToMathML> = LazyLock::new(|| {
    // Models mark their results with this command, which the converter lacks.
    let macros = vec![("boxed".to_owned(), r"\underline{\underline{#1}}".to_owned())];
    LatexToMathML::new(MathCoreConfig { macros, ..MathCoreConfig::default() }).unwrap_or_default()
});

#[derive(Default)]
pub struct Typesetter {
    spent: usize,
}

impl Typesetter {
    /// Nothing if the TeX does not parse, or is beyond the limits.
    pub fn render(&mut self, formula: &Formula) -> Option<Element> {
        self.spent += formula.source.len();
        if self.spent > MAX_BYTES || !is_shallow(&formula.tex) {
            return None;
        }
        // A model means per cent, not a comment that hides the rest.
        let tex = formula.tex.replace("\\%", "%").replace('%', "\\%");
        let display = if formula.is_display { MathDisplay::Block } else { MathDisplay::Inline };
        let mathml = CONVERTER.convert_with_local_state(&tex, display).ok()?.mathml;
        convert(roxmltree::Document::parse(&mathml).ok()?.root_element(), 0)
    }
}

fn is_shallow(tex: &str) -> bool {
    let mut depth = 0_usize;
    let has_few_braces = tex.bytes().all(|byte| {
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        depth <= MAX_BRACE_DEPTH
    });
    has_few_braces && tex.matches('\\').count() <= MAX_COMMANDS
}

fn convert(node: roxmltree::Node, depth: usize) -> Option<Element> {
    let tag = TAGS.into_iter().find(|tag| node.has_tag_name(*tag)).filter(|_| depth < MAX_DEPTH)?;
    let mut element = node.attributes().fold(Element::new(tag), |made, it| made.with(it.name(), it.value()));
    for child in node.children() {
        if child.is_element() {
            element.push(convert(child, depth + 1)?);
        } else {
            element.push_text(child.text().unwrap_or_default());
        }
    }
    Some(element)
}
