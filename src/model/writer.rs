//! The GGUF model that a folder is becoming, as a config writes it.

use super::name::Name;
use super::tensors::Named;
use crate::format::{Array, Metadata, Tensor, Value};
use crate::quant::{Role, Site, Traits};

const UNNAMED: &str = "only what GGUF has a name for is written";

pub(super) struct Writer {
    architecture: &'static str,
    pub metadata: Metadata,
    /// At first, those that the forward pass used, under GGUF's names. They are views: nothing is read yet.
    tensors: Named,
    /// Matrices that are never quantized, and too large to be widened to F32 like the others of their kind.
    unwidened: Vec<Name<'static>>,
    pub vocabulary: VocabularyLayout,
    /// How many layers after the pooling llama.cpp loads in this family.
    pub dense_layers: usize,
    /// What other runtimes will do differently.
    pub warnings: Vec<String>,
    pub reorderings: Vec<Reordering>,
}

/// How the rows or the columns of a matrix in GGUF differ from those in a folder.
pub(super) struct Reordering {
    name: String,
    pub is_of_columns: bool,
    /// From an index in GGUF and their count, the index in a folder.
    pub source: Box<dyn Fn(usize, usize) -> usize>,
}

impl Reordering {
    pub fn is_of(&self, name: Name<'_>) -> bool {
        name.gguf == Some(&self.name)
    }
}

/// What llama.cpp expects of a family's vocabulary, beyond what the tokenizer tells.
#[derive(Clone, Copy, Default)]
pub(crate) struct VocabularyLayout {
    /// A SentencePiece vocabulary has its list of merges, and not only scores.
    pub lists_merges: bool,
    /// Control tokens that are listed as text.
    pub shown: &'static [&'static str],
}

impl Writer {
    pub fn new(architecture: &'static str, tensors: Named) -> Self {
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", architecture);
        metadata.set("general.type", "model");
        Self {
            architecture,
            metadata,
            tensors: tensors.into_iter().map(|(key, tensor)| (key, squeezed(tensor))).collect(),
            unwidened: vec![],
            vocabulary: VocabularyLayout::default(),
            dense_layers: 0,
            warnings: vec![],
            reorderings: vec![],
        }
    }

    pub fn set(&mut self, name: Name<'_>, value: impl Into<Value>) {
        self.metadata.set(name.gguf_key(self.architecture).expect(UNNAMED), value);
    }

    pub fn set_some(&mut self, name: Name<'_>, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    /// The inverse of [`Settings::choice`](super::settings::Settings::choice). The default is left out.
    pub fn set_choice<T: PartialEq>(&mut self, name: Name<'_>, choices: &[(&str, T)], chosen: T) {
        let text = choices.iter().find(|(_, choice)| *choice == chosen).map(|(text, _)| *text);
        self.set_some(name, text.filter(|&text| text != choices[0].0));
    }

    /// One number, or a list where the layers differ.
    pub fn set_by_layer(&mut self, name: Name<'_>, sizes: impl Iterator<Item = usize>) {
        let sizes: Vec<_> = sizes.collect();
        if sizes.iter().all(|&size| size == sizes[0]) {
            self.set_some(name, sizes.first().copied());
        } else {
            self.set(name, Array::Int(sizes.into_iter().map(|size| size as i64).collect()));
        }
    }

    pub fn only_here(&mut self, what: &str) {
        self.warnings.push(format!("the file records this model's {what}, which llama.cpp may ignore"));
    }

    /// The rows and columns of a matrix that the forward pass used outside the layers.
    pub fn shape(&self, name: Name<'_>) -> [usize; 2] {
        let matrix = &self.tensors[&(None, format!("{}.weight", in_gguf(name)))];
        [matrix.rows(), matrix.columns()]
    }

    /// Adds a tensor that belongs to no layer.
    pub fn add(&mut self, name: Name<'_>, suffix: &str, tensor: Tensor) {
        self.tensors.insert((None, format!("{}{suffix}", in_gguf(name))), tensor);
    }

    /// Replaces a tensor by a `view` of it, in every layer that has it.
    pub fn change(&mut self, name: Name<'_>, suffix: &str, view: impl Fn(&Tensor) -> Tensor) {
        let name = format!("{}{suffix}", in_gguf(name));
        for (_, tensor) in self.tensors.iter_mut().filter(|((_, own), _)| *own == name) {
            *tensor = view(tensor);
        }
    }

    /// Reorders a matrix's rows, or a vector's values. `source` is given an index and their count.
    pub fn reorder(
        &mut self,
        name: Name<'_>,
        suffix: &str,
        source: impl Fn(usize, usize) -> usize + 'static,
    ) {
        let order = |length| (0..length).map(|index| source(index, length)).collect();
        self.change(name, suffix, |tensor| match tensor.shape[..] {
            [length] => tensor.with_columns_in(order(length)),
            _ => tensor.with_rows_in(order(tensor.rows())),
        });
        if suffix == ".weight" {
            self.reorderings.push(Reordering {
                name: in_gguf(name).into(),
                is_of_columns: false,
                source: Box::new(source),
            });
        }
    }

    /// The same for a matrix's columns.
    pub fn reorder_columns(&mut self, name: Name<'_>, source: impl Fn(usize, usize) -> usize + 'static) {
        let order = |length| (0..length).map(|index| source(index, length)).collect();
        self.change(name, ".weight", |tensor| tensor.with_columns_in(order(tensor.columns())));
        self.reorderings.push(Reordering {
            name: in_gguf(name).into(),
            is_of_columns: true,
            source: Box::new(source),
        });
    }

    /// Its tensors as they are, by layer and name.
    pub fn named(&self) -> &Named {
        &self.tensors
    }

    pub fn keep_format(&mut self, name: Name<'static>) {
        self.unwidened.push(name);
    }

    /// With their whole names, and in F32 unless a mix may quantize them.
    pub fn tensors(&self) -> Vec<Tensor> {
        let keeps_format = |stem: &str| {
            self.unwidened.iter().any(|name| name.gguf == Some(stem))
                || Site::new(stem, 0, Traits::default()).role != Role::Exact
        };
        let finish = |((layer, name), tensor): (&(Option<usize>, String), &Tensor)| {
            let is_kept = tensor.shape.len() > 1 && name.strip_suffix(".weight").is_some_and(keeps_format);
            let tensor = if is_kept { tensor.clone() } else { tensor.mapped(|value| value) };
            Tensor { name: layer.map_or(name.clone(), |layer| format!("blk.{layer}.{name}")), ..tensor }
        };
        self.tensors.iter().map(finish).collect()
    }
}

fn in_gguf(name: Name<'_>) -> &str {
    name.gguf.expect(UNNAMED)
}

/// Without the outer dimensions of 1.
fn squeezed(tensor: Tensor) -> Tensor {
    let outer = tensor.shape.iter().rev().skip(1).rev().copied().filter(|&size| size != 1);
    Tensor { shape: outer.chain([tensor.columns()]).collect(), ..tensor }
}
