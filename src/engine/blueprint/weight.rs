//! The tensors of a blueprint.

/// A tensor that the file must hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Weight {
    pub name: String,
    /// Row length first.
    pub dims: Vec<usize>,
}

/// RMS normalization.
#[derive(Clone, Debug)]
pub struct Norm {
    pub weight: Weight,
    pub epsilon: f32,
}

#[derive(Clone, Debug)]
pub struct Linear {
    /// `[inputs, outputs]`
    pub weight: Weight,
    pub bias: Option<Weight>,
}
