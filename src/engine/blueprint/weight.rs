//! The tensors of a blueprint.

/// A tensor that the file must hold, or a range of that tensor's rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Weight {
    pub name: String,
    /// The dimensions, with the row length first.
    pub dims: Vec<usize>,
    /// How many of the tensor's values come before this range.
    pub skipped_values: usize,
}

impl Weight {
    pub fn whole(name: &str, dims: &[usize]) -> Self {
        Self { name: name.to_owned(), dims: dims.to_vec(), skipped_values: 0 }
    }

    /// `count` rows of a matrix or of a stack of matrices, or `count` values of a vector, from
    /// `first` on.
    pub fn rows(&self, first: usize, count: usize) -> Self {
        let (dims, row_length) = match self.dims[..] {
            [columns, _, ..] => (vec![columns, count], columns),
            _ => (vec![count], 1),
        };
        let skipped_values = self.skipped_values + first * row_length;
        Self { name: self.name.clone(), dims, skipped_values }
    }
}

/// RMS normalization.
#[derive(Clone, Debug)]
pub struct Norm {
    pub weight: Weight,
    pub epsilon: f32,
    /// A factor on every weight.
    pub gain: f32,
}

#[derive(Clone, Debug)]
pub struct Linear {
    /// `[inputs, outputs]`
    pub weight: Weight,
    pub bias: Option<Weight>,
}

impl Linear {
    /// The parts of a merged matrix, given the number of outputs of each.
    pub fn split<const N: usize>(&self, outputs: [usize; N]) -> [Self; N] {
        std::array::from_fn(|index| {
            let part = |all: &Weight| all.rows(outputs[..index].iter().sum(), outputs[index]);
            Self { weight: part(&self.weight), bias: self.bias.as_ref().map(part) }
        })
    }
}
